/* A histogram, whose loop is over in one thread before the next has woken up. With RACE, it lacks its `atomic`. */
#include <stdio.h>

int main(void) {
    enum { N = 2000 };
    static int keys[N];
    int counts[4] = {0};
    for (int i = 0; i < N; i++)
        keys[i] = i * 7 % 4;
#pragma omp target teams distribute parallel for map(counts) map(to : keys)
    for (int i = 0; i < N; i++) {
#ifndef RACE
#pragma omp atomic
#endif
        counts[keys[i]]++;
    }
    printf("%d\n", counts[0]);
}
