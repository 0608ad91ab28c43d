/* One kernel stores the address of a device global, and the next writes through it. */
#include <stdio.h>

#pragma omp begin declare target
int counters[3] = {1, 2, 3};
#pragma omp end declare target

int main(void) {
    struct {
        int *counter;
    } chosen = {NULL};

#pragma omp target data map(to: chosen)
    {
#pragma omp target
        chosen.counter = &counters[1];

#pragma omp target
        *chosen.counter += 40;
    }

#pragma omp target update from(counters)
    printf("%d %d %d\n", counters[0], counters[1], counters[2]);
}
