/* A function pointer that never leaves its kernel, beside pointers that could be mistaken for one. */
#include <omp.h>
#include <stdio.h>

#pragma omp begin declare target
static double twice(double x) { return 2 * x; }
static double half(double x) { return x / 2; }
#pragma omp end declare target

int main(int argc, char **argv) {
    static double values[6000];
    struct {
        double offset;
        int (*log)(const char *); /* The host's own code. */
    } settings = {3, puts};

    /* The kernel gets a pointer to before the section, where other device memory has been. */
    void *earlier = omp_target_alloc(1 << 20, 0);
#pragma omp target data map(values[1000:5000])
    {
        omp_target_free(earlier, 0);
#pragma omp target teams distribute parallel for map(values[1000:5000], settings)
        for (int i = 1000; i < 6000; i++) {
            double (*volatile function)(double) = argc > 1 ? twice : half;
            values[i] = function(values[i] + settings.offset);
        }
    }
    printf("%g\n", values[1000]);
}
