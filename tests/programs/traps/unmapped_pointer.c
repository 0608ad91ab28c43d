/* A kernel reads a host array that is not mapped, which only works where the host is the device. */
#include <stdio.h>
#include <stdlib.h>

enum { N = 1 << 22 };

int main(void) {
    int *values = malloc(N * sizeof(int));
    long sum = 0;
    for (int i = 0; i < N; i++)
        values[i] = i;

#pragma omp target map(sum)
    for (int i = 0; i < N; i++)
        sum += values[i];

    free(values);
    printf("%ld\n", sum);
}
