/* Two kernels two lines apart, with a global and a static, for a test to edit and build again. */
#include <stdio.h>

enum { N = 1 << 16 };

#pragma omp begin declare target
unsigned factor;
static unsigned calls;

static unsigned scramble(unsigned value) {
    for (int round = 0; round < 32; round++)
        value = value * factor + 7;
    return value;
}

static void fill(unsigned *values) {
    for (int i = 0; i < N; i++)
        values[i] = i + calls;
    calls++;
}

static void mix(unsigned *restrict values) {
    for (int i = 0; i < N; i++)
        values[i] = scramble(values[i]) + calls;
    calls++;
}
#pragma omp end declare target

int main(void) {
    static unsigned values[N];
    factor = 33;
#pragma omp target update to(factor)
#pragma omp target map(values)
    fill(values);
#pragma omp target map(values)
    mix(values);
    printf("%u\n", values[N - 1]);
}
