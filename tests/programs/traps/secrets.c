/* Leaves the text of $SECRET in freed memory, and then maps what it does not set. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void litter(void) {
    const char *secret = getenv("SECRET");
    char *volatile blocks[64];
    for (int i = 0; i < 64; i++) {
        size_t size = 32 << i % 12;
        blocks[i] = malloc(size);
        for (size_t at = 0; at < size; at++)
            blocks[i][at] = secret[at % strlen(secret)];
    }
    for (int i = 0; i < 64; i++)
        free(blocks[i]);
}

int main(void) {
    static double output[4096], scratch[40], local[60];
    static struct { char tag; double first, skipped[30], last; } partly;
    for (int round = 0; round < 3; round++) {
        litter();
        double *raw = omp_target_alloc(2000, omp_get_default_device());
        litter();
#pragma omp target map(from : output) map(alloc : scratch) map(partly.first, partly.last) private(local) is_device_ptr(raw)
        output[5] = scratch[0] = raw[0] = local[0] = partly.first += partly.last + 1;
    }
    printf("%g\n", output[5]);
}
