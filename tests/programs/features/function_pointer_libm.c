/* A stored pointer to a function that is not in the image, but in a library that the image needs. */
#include <math.h>
#include <stdio.h>

int main(void) {
    struct {
        double (*function)(double);
    } chosen = {NULL};
    double value = 1000;

#pragma omp target data map(to: chosen)
    {
#pragma omp target
        chosen.function = cbrt;

#pragma omp target map(value)
        value = chosen.function(value);
    }

    printf("%g\n", value);
}
