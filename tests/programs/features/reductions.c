/* Integer reductions over teams and over threads, of scalars and of an array. */
#include <stdio.h>

enum { N = 1000 };

int main(void) {
    int values[N], largest = 0, histogram[4] = {0};
    long sum = 0;
    for (int i = 0; i < N; i++)
        values[i] = i * i % 997;

#pragma omp target teams distribute parallel for reduction(+: sum) reduction(max: largest)
    for (int i = 0; i < N; i++) {
        sum += values[i];
        largest = values[i] > largest ? values[i] : largest;
    }

#pragma omp target parallel for num_threads(4) reduction(+: histogram)
    for (int i = 0; i < N; i++)
        histogram[values[i] % 4]++;

    printf("%ld %d\n", sum, largest);
    printf("%d %d %d %d\n", histogram[0], histogram[1], histogram[2], histogram[3]);
}
