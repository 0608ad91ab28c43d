/* Regions whose parameters follow the order in which an edit uses the variables. */
#include <stdio.h>

#ifndef RESULT
#define RESULT a[i] - b[i]
#endif
#ifndef SCALE
#define SCALE int
#endif
#ifndef WEIGHT
#define WEIGHT 2
#endif
#ifndef CELL
#define CELL wide[i][1] + tall[i][1]
#endif

static const double weights[2] = {WEIGHT, 1};

int main(int argc, char **argv) {
    double a[64], b[64], c[64], other = 3;
    SCALE scale = 100;
    for (int i = 0; i < 64; i++)
        a[i] = 3 * i + 1, b[i] = i, c[i] = other;
#pragma omp target map(c) map(to : weights)
    for (int i = 0; i < 64; i++)
        c[i] = (RESULT) * scale * weights[i % 2];

    int rows = 4 * argc, columns = 6 * argc;
    double wide[rows][columns], tall[columns][rows];
    for (int i = 0; i < rows; i++)
        for (int j = 0; j < columns; j++)
            wide[i][j] = 10 * i + j, tall[j][i] = 100 * j + i;
#ifdef ONE_CLAUSE
#pragma omp target teams distribute parallel for map(c) num_teams(argc)
#else
#pragma omp target teams distribute parallel for map(c) num_teams(argc) thread_limit(argc + 3)
#endif
    for (int i = 0; i < 4; i++)
        c[i] = CELL;
    printf("%g %g\n", c[3], c[5]);
}
