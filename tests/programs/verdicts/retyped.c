/* Each argument ends up in memory that a type of another launch, or the lack of a name, could hide from a comparison. */
#include <omp.h>
#include <stdlib.h>

struct padded { char tag; double value; };

static void as_bytes(char *buffer, int value) {
#pragma omp target map(buffer[:16])
    buffer[3] = value;
}

static void as_structure(struct padded *buffer) {
#pragma omp target map(buffer[:1])
    buffer->value += 1;
}

int main(int argc, char **argv) {
    int device = omp_get_default_device(), second = atoi(argv[2]);
    /* Two allocations have one name and address. */
    char bytes[16] = {0};
    struct padded structure = {0};
    as_bytes(bytes, atoi(argv[1]));
    as_structure(&structure);

    /* One allocation has two types. */
    struct padded *pool = omp_target_alloc(64, device);
    int *integers = (int *)pool;
#pragma omp target is_device_ptr(pool)
    pool->value = 1;
#pragma omp target is_device_ptr(integers)
    integers[1] = second;
    omp_target_free(pool, device);

    /* Only a pointer leads to this one. */
    int **cell = omp_target_alloc(8, device), *cursor = (int *)omp_target_alloc(64, device) + atoi(argv[3]);
    omp_target_memcpy(cell, &cursor, 8, 0, 0, device, omp_get_initial_device());
#pragma omp target is_device_ptr(cell)
    ++*cell;
}
