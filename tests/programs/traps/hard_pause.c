/* Shuts the runtime down between two kernels, and then frees memory without the OMPT tool being told. */
#include <omp.h>
#include <stdio.h>

enum { N = 1 << 20 };
static long large[N];

int main(void) {
    long sum = 0;
#pragma omp target enter data map(alloc : large)
#pragma omp target
    large[N - 1] = 7;
#pragma omp parallel num_threads(2)
    {}
    printf("%d\n", omp_pause_resource_all(omp_pause_hard));
#pragma omp target exit data map(from : large)
#pragma omp target map(sum)
    sum += 42;
    printf("%ld %ld\n", large[N - 1], sum);
}
