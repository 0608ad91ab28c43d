/* A function pointer at an odd address, where a scan of aligned words does not find it. */
#include <stdio.h>

#pragma omp begin declare target
int square(int x) { return x * x; }
#pragma omp end declare target

struct __attribute__((packed)) call {
    char argument;
    int (*function)(int);
};

int main(void) {
    struct call call = {9, NULL};
    int result = 0;

#pragma omp target data map(to: call)
    {
#pragma omp target
        call.function = square;

#pragma omp target map(result)
        result = call.function(call.argument);
    }

    printf("%d\n", result);
}
