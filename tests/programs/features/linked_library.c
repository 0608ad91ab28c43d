/* Kernels in the program and in a library that it is linked with, on the same mapped array. */
#include <stdio.h>

void scale_in_library(int *values, int count, int factor);

int main(void) {
    int values[3] = {1, 2, 3};

#pragma omp target data map(values)
    {
        scale_in_library(values, 3, 10);
#pragma omp target
        values[0] += values[2];
        scale_in_library(values, 3, 2);
    }

    printf("%d %d %d\n", values[0], values[1], values[2]);
}
