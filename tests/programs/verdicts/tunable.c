/* A kernel with a macro to tune, launched three times. Only `scale` differs among the launches. */
#include <stdio.h>

#ifndef UNROLL
#define UNROLL 1
#endif

#ifndef SCALE
#define SCALE scale
#endif

enum { COUNT = 256 };

/* An UNROLL that does not divide `width` leaves values out. */
static void smooth(const double *from, double *to, int width, double scale) {
#pragma omp target teams distribute parallel for num_teams(1) thread_limit(1) map(to : from[:COUNT]) map(from : to[:COUNT]) firstprivate(scale)
    for (int i = 0; i < COUNT; i++) {
        double sum = 0;
        for (int j = 0; j + UNROLL <= width; j += UNROLL)
            for (int k = j; k < j + UNROLL; k++)
                sum += from[(i + k) % COUNT];
        to[i] = sum * SCALE / 3;
    }
}

int main(void) {
    static double from[COUNT], to[COUNT];
    for (int i = 0; i < COUNT; i++)
        from[i] = i % 17;
    for (int scale = 1; scale <= 3; scale++)
        smooth(from, to, 4, scale);
    printf("%f\n", to[7]);
}
