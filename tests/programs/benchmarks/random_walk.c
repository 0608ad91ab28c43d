/* Maps LENGTH doubles of a random walk. Ten different kernels each change another 5% of them. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define KERNEL(n) \
    static void kernel_##n(double *values) { \
        _Pragma("omp target teams distribute parallel for") \
        for (long i = n * (LENGTH / 20); i < (n + 1) * (LENGTH / 20); i++) \
            values[i] = values[i] * 1.0001 + n; \
    }
KERNEL(0) KERNEL(1) KERNEL(2) KERNEL(3) KERNEL(4) KERNEL(5) KERNEL(6) KERNEL(7) KERNEL(8) KERNEL(9)

int main(void) {
    double *values = malloc(LENGTH * sizeof(double)), position = 0;
    uint64_t random = 1;
    for (long i = 0; i < LENGTH; i++) {
        random = random * 6364136223846793005u + 1442695040888963407u;
        values[i] = position += (random >> 11) * 0x1p-53 - 0.5;
    }
#pragma omp target data map(values[:LENGTH])
    {
        kernel_0(values), kernel_1(values), kernel_2(values), kernel_3(values), kernel_4(values);
        kernel_5(values), kernel_6(values), kernel_7(values), kernel_8(values), kernel_9(values);
    }
    printf("%.17g\n", values[LENGTH / 3]);
}
