/* Unified shared memory, with which a map allocates nothing on the device. */
#include <stdio.h>

#pragma omp requires unified_shared_memory

int main(void) {
    int values[3] = {1, 2, 3};

#pragma omp target map(values)
    for (int i = 0; i < 3; i++)
        values[i] *= 10;

    printf("%d %d %d\n", values[0], values[1], values[2]);
}
