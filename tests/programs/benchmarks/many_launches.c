/* Launches one small kernel LAUNCHES times, with ALLOCATIONS further buffers on the device. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { N = 256 };

int main(int argc, char **argv) {
    static double values[N];
    if (argc != 3) {
        fprintf(stderr, "usage: %s LAUNCHES ALLOCATIONS\n", argv[0]);
        return 2;
    }
    for (long i = atol(argv[2]); i > 0; i--)
        omp_target_memcpy(omp_target_alloc(sizeof i, 0), &i, sizeof i, 0, 0, 0, omp_get_initial_device());
#pragma omp target data map(values)
    for (long launch = atol(argv[1]); launch > 0; launch--) {
#pragma omp target teams distribute parallel for
        for (int i = 0; i < N; i++)
            values[i] += i;
    }
    printf("%g\n", values[N - 1]);
}
