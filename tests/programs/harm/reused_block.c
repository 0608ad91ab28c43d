/* Reads what an earlier buffer has left on the device. The runtime hands the same small block out again. */
#include <omp.h>
#include <stdio.h>

int main(void) {
    for (int round = 1; round <= 2; round++) {
        int *buffer = omp_target_alloc(1000, 0), found;
#pragma omp target is_device_ptr(buffer) map(from : found)
        found = buffer[100], buffer[100] = 41 + round;
        omp_target_free(buffer, 0);
        if (round == 2)
            printf("%d\n", found);
    }
}
