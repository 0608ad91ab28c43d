/* A lambda's captures follow their first uses, which an edit of its body changes. */
#include <cstdio>
#include <omp.h>

#ifndef RESULT
#define RESULT (a[i] - b[i]) * scale + shift
#endif
#ifndef TILE
#define TILE 4
#endif

template <int Tile, class Body> void parallel_for(int count, Body body) {
#pragma omp target teams distribute parallel for map(to : body) schedule(static, Tile)
    for (int i = 0; i < count; i++)
        body(i);
}

int main(int argc, char **) {
    int device = omp_get_default_device();
    double *a = (double *)omp_target_alloc(8 * sizeof(double), device);
    double *b = (double *)omp_target_alloc(8 * sizeof(double), device);
    int scale = 3 * argc, shift = 5 * argc, other = argc;
    parallel_for<2>(8, [=](int i) { a[i] = 7 * i, b[i] = i + other; });
    parallel_for<TILE>(8, [=](int i) {
        double result = RESULT;
        a[i] = result;
    });
    double last;
    omp_target_memcpy(&last, a, sizeof last, 0, 7 * sizeof last, omp_get_initial_device(), device);
    std::printf("%g\n", last);
}
