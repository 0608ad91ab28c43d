/* Four host threads that allocate, launch and free at the same time. */
#include <omp.h>
#include <stdio.h>

/* The runtime pools blocks of up to 8 KiB. These are larger, so they really are freed. */
enum { THREADS = 4, ROUNDS = 3, N = 4096 };

static long sum_multiples(int factor) {
    int device = omp_get_default_device();
    int *scratch = omp_target_alloc(N * sizeof(int), device);
    long sum = 0;

#pragma omp target is_device_ptr(scratch) map(sum)
    for (int i = 0; i < N; i++) {
        scratch[i] = i * factor;
        sum += scratch[i / 2];
    }

    omp_target_free(scratch, device);
    return sum;
}

int main(void) {
    long sums[THREADS] = {0};

#pragma omp parallel for num_threads(THREADS)
    for (int thread = 0; thread < THREADS; thread++)
        for (int round = 0; round < ROUNDS; round++)
            sums[thread] += sum_multiples(1 + thread * ROUNDS + round);

    printf("%ld %ld %ld %ld\n", sums[0], sums[1], sums[2], sums[3]);
}
