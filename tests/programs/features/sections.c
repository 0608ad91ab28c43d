/* Array sections: from the start, from the middle, and as the only present part of an array. */
#include <stdio.h>

enum { N = 32 };

int main(void) {
    int values[N], *pointer = values;
    for (int i = 0; i < N; i++)
        values[i] = i;

#pragma omp target map(values[0:8])
    for (int i = 0; i < 8; i++)
        values[i] += 100;

#pragma omp target map(values[8:8])
    for (int i = 8; i < 16; i++)
        values[i] += 200;

#pragma omp target map(pointer[16:4])
    for (int i = 16; i < 20; i++)
        pointer[i] += 300;

#pragma omp target data map(values[24:4])
#pragma omp target
    for (int i = 24; i < 28; i++)
        values[i] += 400;

    for (int i = 0; i < N; i++)
        printf("%d\n", values[i]);
}
