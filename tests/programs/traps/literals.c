/* Globals that point to literals: strings, which are constant, and an array, which is not. */
#include <stdio.h>

#pragma omp begin declare target
const char *names[2] = {"first", "second"};
int *counts = (int[]){1, 2, 3, 4};
#pragma omp end declare target

int main(int argc, char **argv) {
    int result = 0;
#pragma omp target map(result)
    result = names[argc][1] + ++counts[argc];
    printf("%d\n", result);
}
