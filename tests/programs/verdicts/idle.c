/* A simulation that starts at rest, and a kernel that never does anything. */
#include <stdio.h>

#ifndef FACTOR
#define FACTOR 1
#endif

static double position[64], force[64];

static void push(void) {
#pragma omp target map(position) map(to : force)
    for (int i = 0; i < 64; i++)
        position[i] += FACTOR * force[i];
}

static void rest(void) {
#pragma omp target map(position)
    for (volatile int i = 0; i < FACTOR; i++)
        position[i] += 0;
}

int main(void) {
    for (int step = 0; step < 100; step++) {
        force[3] = step < 4 ? 0 : step;
        push();
        rest();
    }
    printf("%g\n", position[3]);
}
