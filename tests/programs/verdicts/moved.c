/* The lines of its kernels move, and with an argument of 1 the first launch of the last kernel is idle. */
#include <stdlib.h>

int main(int argc, char **argv) {
    int x = 1, from = atoi(argv[1]);
    /* A region can go here. */
#pragma omp target map(x)
    x *= 2;
#pragma omp target map(x)
    x += 3;
    for (int step = 0; step < 3; step++) {
#pragma omp target map(x)
        x += step >= from;
    }
}
