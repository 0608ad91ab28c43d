/* An atomic floating-point sum, whose last bits depend on how four threads interleave. */
#include <stdio.h>

/* Each thread has work for several time slices, so that they interleave even on one core. */
enum { N = 8000000 };

int main(void) {
    double sum = 0;

#pragma omp target parallel for num_threads(4) map(sum)
    for (int i = 0; i < N; i++) {
#pragma omp atomic
        sum += 1e6 / (1 + i % 9973) + 1.0 / (1 + i);
    }

    printf("%a\n", sum);
}
