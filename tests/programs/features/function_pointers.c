/* One kernel stores function pointers in device memory, and the next calls them. */
#include <stdio.h>

#pragma omp begin declare target
static int twice(int x) { return 2 * x; }
int square(int x) { return x * x; }
#pragma omp end declare target

int main(void) {
    int (*functions[2])(int) = {NULL, NULL};
    int values[2] = {5, 7};

#pragma omp target data map(to: functions)
    {
#pragma omp target
        {
            functions[0] = twice;
            functions[1] = square;
        }

#pragma omp target map(values)
        for (int i = 0; i < 2; i++)
            values[i] = functions[i](values[i]);
    }

    printf("%d %d\n", values[0], values[1]);
}
