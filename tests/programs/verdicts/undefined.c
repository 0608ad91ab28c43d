/* Memory that nothing has written yet, and the ways in which something may have. */
#include <omp.h>
#include <stdio.h>

enum { N = 512 };

#ifndef STORE
#define STORE out[i] = in[i]
#endif

static double in[N], out[N], partly[N], escaped[N], earlier[N];

static void copy(void) {
#pragma omp target map(to : in) map(from : out)
    for (int i = 0; i < N - 2; i++)
        STORE;
}

static void clear(void) {
#pragma omp target map(from : out)
    for (int i = 0; i < N; i++)
        out[i] = 0;
}

static void observe(void) {
#pragma omp target map(out)
    out[0] += 1;
}

int main(void) {
    for (int i = 0; i < N / 2; i++)
        in[i] = i + 1;
    copy();
    copy();
    clear();

#pragma omp target enter data map(alloc : earlier)
    observe();
#pragma omp target enter data map(alloc : partly)
#pragma omp target update to(partly[8 : 8])
    observe();
#pragma omp target enter data map(alloc : escaped)
    omp_get_mapped_ptr(escaped, omp_get_default_device());
    observe();
    static double named[N], attached[N];
    struct { double *data; } holder = {attached};
#pragma omp target enter data map(alloc : named, holder, holder.data[0 : N])
#pragma omp target map(out)
    out[1] += named[0] = 1;
    observe();
    printf("%g\n", out[0]);
}
