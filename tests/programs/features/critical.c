/* `critical`, named and not. After its first use, the image holds a lock of this process's libomp. */
#include <stdio.h>

int main(void) {
    int sum = 0, count = 0;

    for (int round = 0; round < 2; round++) {
#pragma omp target parallel for num_threads(4) map(sum, count)
        for (int i = 0; i < 100; i++) {
#pragma omp critical
            sum += i;
#pragma omp critical(counting)
            count++;
        }
        printf("%d %d\n", sum, count);
    }
}
