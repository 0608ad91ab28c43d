/* A kernel that changes nothing, so that any replay of it matches. */
#include <stdio.h>

int main(void) {
    int values[3] = {1, 2, 3};

#pragma omp target map(values)
    for (int i = 0; i < 3; i++)
        if (values[i] < 0)
            values[i] = 0;

    printf("%d %d %d\n", values[0], values[1], values[2]);
}
