// Kernels that are a library's templates. The test knows the lines.
#include <omp.h>
#include <stdio.h>

#include "library.hpp"

template <class T> void add(double *x, T step) {
    forall(8, [=](int i) { x[i] += step; });
}

double total(const double *x);

int main() {
    double *x = (double *)omp_target_alloc(8 * sizeof(double), omp_get_default_device());
    forall(8, [=](int i) { x[i] = i; });
    parallel_for(8, [=](int i) { x[i] *= 2; });
    backwards(8, [=](int i) { x[i] += i; });
    add(x, 1.5f);
    add(x, short(2));
    printf("%g\n", total(x));
}

double total(const double *x) {
    double sum = 0;
    auto square = [](double value) { return value * value; };
#pragma omp target is_device_ptr(x) map(tofrom : sum)
    for (int i = 0; i < 8; i++)
        sum += square(x[i]);
    return sum;
}
