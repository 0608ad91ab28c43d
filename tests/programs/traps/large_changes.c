/* Changes a large array in each way that a recorder which skips unchanged pages could miss. */
#include <fcntl.h>
#include <omp.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { N = 5 << 20 };

/* Each launch depends on all of the array, and changes one element of it. */
static void fold(long *values, long at) {
#pragma omp target is_device_ptr(values)
    {
        unsigned long sum = 0;
        for (long i = 0; i < N; i++)
            sum = sum * 31 + values[i];
        values[at] = sum;
    }
    printf("%ld\n", values[at]);
}

static long *allocate(int byte) {
    return memset(omp_target_alloc(N * sizeof(long), 0), byte, N * sizeof(long));
}

int main(void) {
    long *values = allocate(1), other = 7;
    /* The recorder only skips pages once it has read a gibibyte. */
    for (int i = 0; i < 13; i++)
        fold(values, 0);
    fold(values, N - 1);
    omp_target_memcpy(values + 1000000, &other, sizeof other, 0, 0, 0, omp_get_initial_device());
    fold(values, 2000000);
    values[2000001] = 8; /* The host writes to a page that has been written before, */
    if (read(open("/dev/zero", O_RDONLY), values + 3000000, 9) != 9) /* and so does the system. */
        return 1;
    fold(values, 5);
    madvise((void *)(((uintptr_t)values + (8 << 20)) & -4096), 6 << 20, MADV_DONTNEED);
    fold(values, 6);
    omp_target_free(values, 0);
    fold(values = allocate(2), 7);
    fold(values, 8);
}
