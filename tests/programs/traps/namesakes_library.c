/* A static variable with the name of one in the program's library. */
#include <stdio.h>

#pragma omp begin declare target
static int library_launches = 700;
#pragma omp end declare target

void scale_in_library(int *values, int count, int factor);

int main(void) {
    int value = 1;
    scale_in_library(&value, 1, 10);
#pragma omp target map(value)
    value += ++library_launches;
    printf("%d\n", value);
}
