/* Launches on which a change is judged. The arguments are a kind of launch and a number of elements. */
#include <stdlib.h>
#include <string.h>

struct particle {
    double x, y;
};

int main(int count, char **args) {
    long n = atol(args[2]);
    double *x = malloc(n * sizeof *x), *y = malloc(n * sizeof *y);
    struct particle *particles = malloc(n * sizeof *particles);
    for (long i = 0; i < n; i++)
        x[i] = i % 100;

    if (strcmp(args[1], "plain") == 0) {
#pragma omp target teams distribute parallel for map(to : x[ : n]) map(from : y[ : n])
        for (long i = 0; i < n; i++)
            y[i] = 2 * x[i] + 1;
    } else if (strcmp(args[1], "chained") == 0) {
        /* The second kernel reads zeros that only the first has written. */
#pragma omp target data map(alloc : x[ : n]) map(from : y[ : n])
        {
#pragma omp target teams distribute parallel for
            for (long i = 0; i < n; i++)
                x[i] = i % 100;
#pragma omp target teams distribute parallel for
            for (long i = 0; i < n; i++)
                y[i] = 2 * x[i] + 1;
        }
    } else {
#pragma omp target teams distribute parallel for map(from : particles[ : n])
        for (long i = 0; i < n; i++) {
            particles[i].x = i;
            if (i % 2 == 0)
                particles[i].y = 0;
        }
    }
}
