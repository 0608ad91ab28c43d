/* Three kernels whose bodies a test replaces. The program prints all results, and the values next to `w`. */
#include <stdio.h>
#include <stdlib.h>

enum { N = 37, MARGIN = 8 };

struct body {
    char kind;
    double mass, x;
    int hits;
};

int main(void) {
    double *u = (double *)calloc(N + 2 * MARGIN, 8) + MARGIN, *v = (double *)calloc(N + 2 * MARGIN, 8) + MARGIN;
    double *w = (double *)calloc(N + 2 * MARGIN, 8) + MARGIN, a = 2, b = 0.5;
    int *keys = calloc(N, sizeof *keys), counts[8] = {0}, n = N, shift = 3;
    struct body *bodies = calloc(N, sizeof *bodies);
    for (int i = -MARGIN; i < N + MARGIN; i++)
        w[i] = -1;
    for (int i = 0; i < N; i++) {
        u[i] = i < 30 ? i * i : 0, v[i] = i < 30 ? 3 - i : 0, keys[i] = i * 7 % 23;
        bodies[i] = (struct body){i % 2, i + 1, 2 * i, 0};
    }

    /* Without offloading, the regions work on these very arrays, whose undefined content and surroundings are -1. */
#pragma omp target map(to : u[ : n], v[ : n]) map(from : w[ : n])
    { STENCIL }
#pragma omp target map(to : keys[ : n]) map(counts)
    { HISTOGRAM }
#pragma omp target map(bodies[ : n])
    { BODIES }

    for (int i = -MARGIN; i < N + MARGIN; i++)
        printf("%a\n", w[i]);
    for (int i = 0; i < N; i++)
        printf("%a %a %d %d\n", bodies[i].mass, bodies[i].x, bodies[i].hits, counts[i % 8]);
}
