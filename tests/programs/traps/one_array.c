/* Prints its kernel's only argument, which LLVM's own recorder does not store. */
#include <stdio.h>

enum { N = 1000 };

int main(void) {
    int array[N], *values = array;
    for (int i = 0; i < N; i++)
        values[i] = i;

    /* That recorder would not wait for a copy that is part of the launch. */
#pragma omp target data map(values[:N]) use_device_ptr(values)
    {
        printf("%p\n", (void *)values);
#pragma omp target teams distribute parallel for is_device_ptr(values)
        for (int i = 0; i < N; i++)
            values[i] = 3 * values[i] + 1;
    }
}
