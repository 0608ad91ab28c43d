/* Six steps of two kernels on data that stays on the device. With an argument, the host reads a result after each step. */
#include <stdio.h>

#ifndef RATE
#define RATE 0.25
#endif
#ifndef KEPT
#define KEPT 1
#endif

#define LEN 32

#pragma omp declare target
double heat;
#pragma omp end declare target

static void diffuse(const double *u, double *next) {
#pragma omp target teams distribute parallel for map(to : u[0 : LEN]) map(from : next[0 : LEN])
    for (int i = 1; i < LEN - 1; i++)
        next[i] = u[i] + RATE * (u[i - 1] - 2 * u[i] + u[i + 1]);
}

static void accept(double *u, const double *next) {
    /* The runtime allocates a private copy of this for each launch. */
    double kept[2] = {1, 1};
#pragma omp target map(from : u[0 : LEN]) map(to : next[0 : LEN]) firstprivate(kept)
    for (int i = 1; i < LEN - 1; i++)
        heat += u[i] = kept[i % 2] * KEPT * next[i];
}

int main(int argc, char **argv) {
    double u[LEN], next[LEN] = {0};
    for (int i = 0; i < LEN; i++)
        u[i] = i * i % 17 + 1;
#pragma omp target data map(u) map(to : next)
    for (int step = 0; step < 6; step++) {
        diffuse(u, next);
        accept(u, next);
        /* A source, which the host holds at one temperature. */
        u[8] = 100;
#pragma omp target update to(u[8 : 1])
        if (argc > 1) {
#pragma omp target update from(u[20 : 1])
        }
    }
    printf("%.17g\n", u[9]);
}
