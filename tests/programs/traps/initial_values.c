/* Variables with initial values: one that stays, one that the kernel changes, a pointer and a flag. */
#include <stdbool.h>
#include <stdio.h>

#pragma omp begin declare target
double factors[2] = {2, 1};
int calls = 5, other_calls;
int *counter = &calls;

static double scale(double value) {
    static bool is_first = true;
    if (is_first) {
        is_first = false;
        value += 1;
    }
    return factors[0] * value + factors[1] + (*counter)++;
}
#pragma omp end declare target

int main(void) {
    double value = 1;
#pragma omp target map(value)
    value = scale(value);
    printf("%g\n", value);
}
