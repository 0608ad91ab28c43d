/* A mapper that makes a deep copy of a struct. */
#include <stdio.h>

struct vector {
    int length;
    int *data;
};
#pragma omp declare mapper(struct vector v) map(v, v.data[:v.length])

int main(void) {
    int data[] = {1, 2, 3, 4};
    struct vector vector = {4, data};

#pragma omp target map(vector)
    for (int i = 0; i < vector.length; i++)
        vector.data[i] *= 10 + i;

    printf("%d %d %d %d\n", data[0], data[1], data[2], data[3]);
}
