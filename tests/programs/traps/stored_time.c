/* A kernel whose result is the time. */
#include <omp.h>
#include <stdio.h>

int main(void) {
    double now = 0;
#pragma omp target map(now)
    now = omp_get_wtime();
    printf("%d\n", now > 0);
}
