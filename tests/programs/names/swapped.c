/* A solver whose buffers, all from one allocator, take turns as `in` and `out`. Their sizes tell them apart. */
#include <stdio.h>
#include <stdlib.h>

static double *allocate(int n) {
    double *buffer = calloc(n, sizeof *buffer);
#pragma omp target enter data map(to : buffer[:n])
    return buffer;
}

static void step(const double *in, double *out) {
#pragma omp target
    out[0] = in[0] + 1;
}

int main(void) {
    double *u = allocate(2), *v = allocate(3), *w = allocate(4);
    step(u, v), step(v, u), step(w, v);
    puts("done");
}
