/* The second kernel uses memory that the first got from `malloc`, which the runtime never sees. */
#include <stdio.h>
#include <stdlib.h>

enum { N = 1 << 18 };

struct heap {
    int *values;
};

static void allocate(struct heap *heap) {
#pragma omp target map(heap[:1])
    {
        heap->values = malloc(N * sizeof(int));
        for (int i = 0; i < N; i++)
            heap->values[i] = i;
    }
}

static long consume(struct heap *heap) {
    long sum = 0;
#pragma omp target map(heap[:1], sum)
    for (int i = 0; i < N; i++)
        sum += heap->values[i];
    return sum;
}

int main(void) {
    struct heap heap = {NULL};
    allocate(&heap);
    printf("%ld\n", consume(&heap));
}
