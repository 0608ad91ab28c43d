/* A floating-point reduction, whose result depends on the order in which four threads finish. */
#include <stdio.h>

enum { THREADS = 4, SHARE = 1 << 16 };

int main(void) {
    /* The large shares cancel, and round off whichever small share has come before. */
    double terms[THREADS] = {1e9 / 3, 1.0 / 7, -1e9 / 3, 1.0 / 11}, sum = 0;

#pragma omp target parallel for num_threads(THREADS) schedule(static) reduction(+: sum)
    for (int i = 0; i < THREADS * SHARE; i++)
        sum += terms[i / SHARE];

    printf("%a\n", sum);
}
