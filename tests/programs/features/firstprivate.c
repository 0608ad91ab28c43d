/* Firstprivate scalars and arrays. The runtime packs arrays of up to 1 KiB into one allocation. */
#include <stdio.h>

enum { LARGE = 1000 };

int main(void) {
    char letters[3] = {'a', 'b', 'c'};
    long small[4] = {1, 2, 3, 4}, sum = 0;
    int large[LARGE], factor = 3;
    double half = 0.5;
    for (int i = 0; i < LARGE; i++)
        large[i] = i;

#pragma omp target firstprivate(letters, small, factor, half) map(sum)
    for (int i = 0; i < 3; i++) {
        small[i + 1] += small[i] * factor;
        sum += small[i + 1] + (long)(letters[i] * half);
    }
    printf("%ld %ld\n", sum, small[3]);

#pragma omp target firstprivate(small, large) map(sum)
    for (int i = 1; i < LARGE; i++) {
        large[i] += large[i - 1];
        sum += large[i] * small[i % 4];
    }
    printf("%ld %d\n", sum, large[LARGE - 1]);
}
