/* Device globals, changed by kernels and by the host between kernels. */
#include <stdio.h>

#pragma omp begin declare target
int factor = 2;
int totals[3];
#pragma omp end declare target

static void accumulate(void) {
#pragma omp target
    for (int i = 0; i < 3; i++)
        totals[i] += factor * (i + 1);
}

int main(void) {
    accumulate();
    factor = 100;
#pragma omp target update to(factor)
    accumulate();

#pragma omp target update from(totals)
    printf("%d %d %d\n", totals[0], totals[1], totals[2]);
}
