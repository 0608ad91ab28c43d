/* One kernel on two devices in turn, each of which has its own copy of an array and of a global. */
#include <stdio.h>

#pragma omp begin declare target
int total;
#pragma omp end declare target

int main(void) {
    int values[2] = {1, 2};
#pragma omp target enter data device(0) map(to: values)
#pragma omp target enter data device(1) map(to: values)

    for (int round = 0; round < 4; round++) {
#pragma omp target device(round % 2)
        {
            total += round + 1;
            values[round / 2] += 10 * total;
        }
    }

    for (int device = 0; device < 2; device++) {
#pragma omp target exit data device(device) map(from: values)
        printf("%d %d\n", values[0], values[1]);
    }
}
