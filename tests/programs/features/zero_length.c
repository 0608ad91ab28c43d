/* Maps of no bytes, which only translate a pointer: into mapped memory, outside it, and null. */
#include <stdio.h>

int main(void) {
    int values[4] = {1, 2, 3, 4}, unmapped = 0;
    int *first = values, *third = values + 2, *outside = &unmapped, *null = NULL;

#pragma omp target data map(values)
    {
#pragma omp target map(first[:0])
        first[0] += 10;

#pragma omp target
        third[0] += 20;

#pragma omp target map(outside[:0], null[:0])
        {
            first[1] += outside ? 30 : 40;
            first[3] += null ? 50 : 60;
        }
    }

    printf("%d %d %d %d\n", values[0], values[1], values[2], values[3]);
}
