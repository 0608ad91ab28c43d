/* Launches `step` STEPS times, with 1 and 2 teams in turn, and then `finish`, on LENGTH doubles. */
#include <stdio.h>
#include <stdlib.h>

static void step(double *values, long length, int teams) {
#pragma omp target teams distribute parallel for num_teams(teams)
    for (long i = 0; i < length; i++)
        values[i] += 1;
}

static double finish(const double *values, long length) {
    double sum = 0;
#pragma omp target map(sum)
    for (long i = 0; i < length; i++)
        sum += values[i];
    return sum;
}

int main(int argc, char **argv) {
    if (argc != 4) {
        fprintf(stderr, "usage: %s STEPS LENGTH EXIT_STATUS\n", argv[0]);
        return 2;
    }
    long steps = atol(argv[1]), length = atol(argv[2]);
    double *values = malloc(length * sizeof(double));
    for (long i = 0; i < length; i++)
        values[i] = i + 0.5;

#pragma omp target data map(to: values[:length])
    {
        for (long i = 0; i < steps; i++)
            step(values, length, 1 + i % 2);
        printf("%.1f\n", finish(values, length));
    }

    free(values);
    return atoi(argv[3]);
}
