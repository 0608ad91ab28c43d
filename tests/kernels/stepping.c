/* The kernels of a small simulation, whose edits err a little in each step. */
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

#ifndef DRIFT
#define DRIFT 0
#endif
#ifndef WEIGHT
#define WEIGHT 1
#endif
#ifndef CRASH_ABOVE
#define CRASH_ABOVE 1e300
#endif

#define LEN 4

double elapsed;

void advance(double *u) {
    if (u[0] > CRASH_ABOVE)
        abort();
#ifdef PAST_END
    if (u[0] == 1)
        u[0] += u[LEN];
#endif
#ifdef JUMPING
    if (u[0] >= 1)
        u[0] += 10;
#endif
#ifdef CACHING
    static double step;
    if (u[0] == 0)
        step = 1;
    u[2] += step - 1;
#endif
#ifdef COUNTING
    static int calls;
    u[1] += calls++ / 2;
#endif
    for (int i = 0; i < LEN; i++)
        u[i] += 1 + DRIFT;
    elapsed += 0.5 + DRIFT;
}

void add_up(const double *u, double *sum) {
    for (int i = 0; i < LEN; i++)
        *sum += WEIGHT * u[i];
}

/* As it is recorded, it leaves `rest` as it was. */
void settle(double *u, double *rest) {
    u[0] += 1;
    *rest += DRIFT;
}

/* Moves a pointer along its array, and uses it. */
void walk(double **cursor) { *++*cursor += 1 + DRIFT; }
