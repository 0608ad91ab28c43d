/* A small solver, with an edit of its kernels or of its host code for each macro. It prints all that it gets back. */
#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 12, COLUMNS = 16, N = ROWS * COLUMNS, STEPS = 60, REPORT = 20 };

#ifndef TILE
#define TILE 96
#endif
#ifndef RATE
#define RATE 0.125
#endif
#ifndef FIRST_PROBE
#define FIRST_PROBE 0
#endif

#ifdef TRANSPOSED
#define AT(i) ((i) % COLUMNS * ROWS + (i) / COLUMNS)
#else
#define AT(i) (i)
#endif

/* Nothing sets `spare`, and `label` is the host's. */
struct state {
    long spare;
    const char *label;
    double peak;
};

static void advance(double *u, double *v, double *flux, const double *weights, double rate, int step) {
#ifdef HOISTED
    double gain = rate * (1 + step % 2);
#else
#define gain (rate * (1 + step % 2))
#endif
#pragma omp target teams distribute parallel for
    for (int i = 0; i < N; i++)
        flux[AT(i)] = (u[(i + 1) % N] - u[i]) * weights[i];
#pragma omp target teams distribute parallel for
    for (int i = 0; i < N; i++) {
        u[i] += gain * flux[AT(i)];
#ifdef SPLIT
    }
#pragma omp target teams distribute parallel for
    for (int i = 0; i < N; i++) {
#endif
#ifdef LATE_BUG
        if (step == 47 && i == 5)
            u[i] += 1e-3;
#endif
        u[i] *= 0.75;
#ifndef FUSED
    }
#pragma omp target teams distribute parallel for
    for (int i = 0; i < N; i++) {
#endif
        v[i] += u[i];
    }
}

static void square(const double *v, double *squares) {
    for (int start = 0; start < N; start += TILE) {
#pragma omp target teams distribute parallel for map(from: squares[start:TILE])
        for (int i = start; i < start + TILE; i++)
            squares[i] = v[i] * v[i];
    }
}

static void print(const double *values, int count) {
    for (int i = 0; i < count; i++)
        printf("%a ", values[i]);
    puts("");
}

int main(void) {
    static double u[N], v[N], flux[N], weights[N], probes[N];
    double *squares = malloc(N * sizeof *squares);
    free(malloc(sizeof(struct state)));
    struct state *state = malloc(sizeof *state);
    state->label = "peak";
    state->peak = 0;
    for (int i = 0; i < N; i++)
        u[i] = i % 7, weights[i] = 1 + i % 3;

#ifdef READ_ONLY_INPUT
#pragma omp target data map(to: u, v, weights) map(alloc: flux)
#else
#pragma omp target data map(to: u, v) map(tofrom: weights) map(alloc: flux)
#endif
    {
        for (int step = 1; step <= STEPS; step++) {
            advance(u, v, flux, weights, RATE, step);
#ifdef FEWER_COPIES
            if (step % REPORT == 0)
#elif defined LOST_LAST_COPY
            if (step < STEPS)
#endif
            {
#pragma omp target update from(u)
            }
            if (step % REPORT == 0)
                print(u, N);
        }
#ifndef LOST_COPY
#pragma omp target update from(v)
#endif
        square(v, squares);
#pragma omp target map(tofrom: probes[FIRST_PROBE:8], state[:1])
        for (int i = 0; i < 8; i++) {
            probes[FIRST_PROBE + i] = v[i];
            state->peak = v[i] > state->peak ? v[i] : state->peak;
        }
    }
    print(v, N);
    print(squares, N);
    print(probes, N);
    printf("%s %a\n", state->label, state->peak);
}
