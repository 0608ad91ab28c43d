/* A division whose last bit depends on the rounding mode of the thread that launches it. */
#include <fenv.h>
#include <stdio.h>

int main(void) {
    double value = 1;

    fesetround(FE_UPWARD);
#pragma omp target map(value)
    value /= 3;

    printf("%a\n", value);
}
