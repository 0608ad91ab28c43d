/* A kernel that may write outside its array. The recorded one stays inside what malloc has rounded that up to. */
#include <stdio.h>
#include <stdlib.h>

#ifndef AFTER
#define AFTER
#endif

int main(void) {
    int n = 1000;
    float *y = calloc(n, sizeof *y);
#pragma omp target map(y[ : n])
    {
        for (int i = 0; i < n; i++)
            y[i] += i;
        AFTER;
    }
    printf("%g\n", y[5]);
}
