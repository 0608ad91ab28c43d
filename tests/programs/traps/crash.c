/* The second kernel writes to address 16. */
#include <stdint.h>
#include <stdio.h>

static void healthy(int *value) {
#pragma omp target map(value[:1])
    *value += 41;
}

static void faulty(uintptr_t address) {
#pragma omp target
    *(volatile int *)address = 1;
}

int main(void) {
    int value = 1;
    healthy(&value);
    printf("%d\n", value);
    fflush(stdout);
    faulty(16);
}
