/* The ways in which device memory gets written. Each allocation has a size of its own, and each kernel stores only zeros.
 * With an argument, the host also stores through a device address, which only its own device allows. */
#include <omp.h>
#include <stdio.h>

static char zeros[1000], mapped[500], updated[600];

static void clear(char *byte) {
#pragma omp target is_device_ptr(byte)
    *byte = 0;
}

static void clear_through(char **pointer) {
#pragma omp target is_device_ptr(pointer)
    **pointer = 0;
}

int main(int argc, char **argv) {
    int device = omp_get_default_device(), host = omp_get_initial_device();
    char *first = omp_target_alloc(100, device), *second = omp_target_alloc(200, device), *third = omp_target_alloc(300, device);
    clear(first);
    clear(second);
    clear(third + 8);

    char *hidden = omp_target_alloc(400, device), **holder = omp_target_alloc(sizeof hidden, device);
    omp_target_memcpy(holder, &hidden, sizeof hidden, 0, 0, device, host);
    clear_through(holder);

    char *pieces = omp_target_alloc(1000, device), *duplicate = omp_target_alloc(2000, device);
    omp_target_memcpy(pieces, zeros, 10, 10, 0, device, host);
    omp_target_memset(pieces + 100, 0, 50, device);
    size_t volume[] = {2, 5}, to[] = {3, 1}, from[] = {0, 0}, sizes[] = {10, 100};
    omp_target_memcpy_rect(pieces, zeros, 1, 2, volume, to, from, sizes, sizes, device, host);
    omp_target_memset(duplicate, 0, 1100, device);
    omp_target_memcpy(duplicate, pieces, 200, 1000, 0, device, device);
    omp_target_memcpy_async(duplicate, pieces, 20, 1500, 0, device, device, 0, NULL);
    omp_target_memcpy_async(duplicate, zeros, 8, 1600, 0, device, host, 0, NULL);
#pragma omp taskwait

    char *poked = omp_target_alloc(700, device);
    if (argc > 1)
        poked[5] = 1;
#pragma omp target enter data map(to : mapped) map(alloc : updated)
#pragma omp target update to(updated[8 : 8])
    clear(first);

    omp_target_free(pieces, device);
    clear(omp_target_alloc(1000, device));
    puts("done");
}
