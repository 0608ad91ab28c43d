/* Heat spreads through a plate. docs/tutorial.md makes this faster. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { N = 1024, STEPS = 50 };

static void warm_up(double *plate) {
#pragma omp target teams distribute parallel for
    for (int i = 0; i < N * N; i++)
        plate[i] = 50 + 40 * sin(i / 1e5) * cos(i % N / 1e2);
}

static void spread(const double *old, double *new) {
#pragma omp target teams distribute parallel for
    for (int a = 1; a < N - 1; a++)
        for (int b = 1; b < N - 1; b++) {
            int i = b * N + a;
            new[i] = (old[i - 1] + old[i + 1] + old[i - N] + old[i + N]) / 4;
        }
}

int main(void) {
    double *even = calloc(N * N, sizeof *even), *odd = calloc(N * N, sizeof *odd);
#pragma omp target data map(even[:N * N]) map(to: odd[:N * N])
    {
        warm_up(even);
        for (int step = 0; step < STEPS; step++)
            spread(even, odd), spread(odd, even);
    }
    printf("%.3f degrees\n", even[N * N / 2 + N / 2]);
}
