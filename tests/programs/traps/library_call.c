/* A kernel calls a function of a library that has no offload code, as only the host can. */
#include <stdio.h>

#pragma omp begin declare target
int triple(int value);
#pragma omp end declare target

int main(void) {
    int value = 14;
#pragma omp target map(value)
    value = triple(value);
    printf("%d\n", value);
}
