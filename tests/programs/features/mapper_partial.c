/* A mapper that skips the first members, so that the struct's own address is not mapped. */
#include <stdio.h>

struct vector {
    char name[64];
    int length;
    int *data;
};
#pragma omp declare mapper(struct vector v) map(v.length, v.data, v.data[:v.length])

int main(void) {
    int data[] = {1, 2, 3, 4};
    struct vector vector = {"squares", 4, data};

#pragma omp target map(vector)
    for (int i = 0; i < vector.length; i++)
        vector.data[i] *= vector.data[i];

    printf("%s: %d %d %d %d\n", vector.name, data[0], data[1], data[2], data[3]);
}
