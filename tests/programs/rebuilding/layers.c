/* A program whose kernel calls its own library, which calls another. Macros choose the part to build. */
#include <stdio.h>

#pragma omp begin declare target
int inner(int value);
int outer(int value);
#if defined(INNER)
int inner(int value) { return INNER; }
#elif defined(OUTER)
int outer(int value) { return inner(value) + 1; }
#endif
#pragma omp end declare target

#if !defined(INNER) && !defined(OUTER)
int main(void) {
    int value = 14;
#pragma omp target map(value)
    value = outer(value);
    printf("%d\n", value);
}
#endif
