/* Two launches, and between them what the argument names. */
#include <omp.h>
#include <stdio.h>
#include <string.h>

#ifndef STEP
#define STEP 1
#endif

static void advance(double *x, double *y) {
#pragma omp target is_device_ptr(x, y)
    *x += STEP, *y += STEP;
}

int main(int argc, char **argv) {
    int device = omp_get_default_device(), host = omp_get_initial_device();
    const char *deed = argv[1];
    double value = 0, *x = omp_target_alloc(8, device), *y = omp_target_alloc(8, device);
    omp_target_memcpy(x, &value, 8, 0, 0, device, host);
    omp_target_memcpy(y, &value, 8, 0, 0, device, host);

    advance(x, y);
    if (!strcmp(deed, "copy"))
        omp_target_memcpy(y, x, 8, 0, 0, device, device);
    if (!strcmp(deed, "async_copy"))
        omp_target_memcpy_async(y, x, 8, 0, 0, device, device, 0, NULL);
    if (!strcmp(deed, "async_overwrite")) {
        omp_target_memcpy_async(&value, x, 8, 0, 0, host, device, 0, NULL);
#pragma omp taskwait
        value = 100;
        omp_target_memcpy_async(y, &value, 8, 0, 0, device, host, 0, NULL);
    }
#pragma omp taskwait
    advance(x, y);

    omp_target_memcpy(&value, y, 8, 0, 0, host, device);
    printf("%g\n", value);
}
