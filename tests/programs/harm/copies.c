/* Copies in each way that OpenMP has. */
#include <omp.h>

struct mesh {
    int count;
    double *rho;
};

struct list {
    int count;
    float *items;
};
#pragma omp declare mapper(struct list it) map(it, it.items[:it.count])

static double field[1000], density[50];
static float items[25];

int main(void) {
    struct mesh mesh = {50, density};
    struct list list = {25, items};
    double sum = 0;
#pragma omp target data map(to : field, mesh.rho[:50])
    for (int step = 0; step < 3; step++) {
#pragma omp target map(sum)
        sum += field[step]++;
#pragma omp target update from(field[step:10])
    }
#pragma omp target map(list)
    list.items[0] = 1;
    omp_target_memcpy(omp_target_alloc(24, 0), field, 24, 0, 0, 0, omp_get_initial_device());
    return sum != 0;
}
