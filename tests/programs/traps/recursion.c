/* A recursive function, whose stack no compiler can bound. Each thread needs about 3 KiB. */
#include <stdio.h>

enum { THREADS = 64, DEPTH = 9, LOCALS = 64 };

#pragma omp begin declare target
__attribute__((noinline)) int descend(int depth, int seed) {
    volatile int locals[LOCALS];
    for (int i = 0; i < LOCALS; i++)
        locals[i] = seed + depth + i;
    int sum = depth > 0 ? descend(depth - 1, seed) : 0;
    for (int i = 0; i < LOCALS; i++)
        sum += locals[i];
    return sum;
}
#pragma omp end declare target

int main(void) {
    int sums[THREADS], depth = DEPTH, wrong = 0;
#pragma omp target parallel for num_threads(THREADS) map(from: sums)
    for (int i = 0; i < THREADS; i++)
        sums[i] = descend(depth, 1000 * i);
    for (int i = 0; i < THREADS; i++)
        wrong += sums[i] != descend(depth, 1000 * i);
    printf("%d wrong\n", wrong);
}
