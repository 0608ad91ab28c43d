/* The kernel reads `x` and `z` and writes `y`, all of N elements. STRAY is a further statement, and `at` leads from `y` into `x`. */
#include <stdio.h>
#include <stdlib.h>

int main(void) {
    double *x = calloc(N, sizeof *x), *y = calloc(N, sizeof *y), *z = calloc(N, sizeof *z);
#pragma omp target map(to : x[ : N], z[ : N]) map(y[ : N])
    {
        volatile long at = x - y;
        for (int i = 0; i < N; i++)
            y[i] = i + x[i] + z[i];
        STRAY;
    }
    printf("%g\n", y[3]);
}
