/* Kernels whose bodies a test replaces, on memory that hides a wrong edit from one plain run. The program prints all results. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

enum { N = 33, STEPS = 12 };

/* Floats follow it in one block, so that each fourth lies where an array of these would have padding. */
struct header {
    int count;
    double scale;
};

/* Device memory that has held other values, as it has in a program that runs for long. */
static double *used_memory(void) {
    double values[N];
    for (int i = 0; i < N; i++)
        values[i] = 1000;
    double *earlier = omp_target_alloc(sizeof values, 0);
    omp_target_memcpy(earlier, values, sizeof values, 0, 0, 0, omp_get_initial_device());
    omp_target_free(earlier, 0);
    return omp_target_alloc(sizeof values, 0);
}

static void sum_up(int n) {
    double x[N], result[N], *sums = used_memory();
    for (int i = 0; i < N; i++)
        x[i] = i % 3 ? i : 0;
#pragma omp target is_device_ptr(sums) map(to : x)
    { SUMS }
    omp_target_memcpy(result, sums, sizeof result, 0, 0, omp_get_initial_device(), 0);
    for (int i = 0; i < N; i++)
        printf("%a\n", result[i]);
}

static void fill_pool(void) {
    enum { BLOCKS = 12 };
    struct header *pool = calloc(BLOCKS, sizeof *pool);
    pool->count = N, pool->scale = 0.5;
#pragma omp target map(pool[ : BLOCKS])
    {
        float *v = (float *)(pool + 1);
        POOL
    }
    for (int i = 0; i < 4 * (BLOCKS - 1); i++)
        printf("%a\n", ((float *)(pool + 1))[i]);
}

/* The fluid is at rest in the first step. */
static void flow(int n) {
    static double u[N], w[N], f[N];
#pragma omp target data map(u, w) map(alloc : f)
    for (int step = 0; step < STEPS; step++) {
#pragma omp target
        { FLUX }
    }
    for (int i = 0; i < N; i++)
        printf("%a %a\n", u[i], w[i]);
}

int main(void) {
    sum_up(N);
    fill_pool();
    flow(N);
}
