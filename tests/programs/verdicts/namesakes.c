/* Compiled twice, as two files that each have a static variable and a static kernel of the same names. */
#include <stdio.h>

#pragma omp begin declare target
static __attribute__((noinline)) long tally(void) {
    static long seen;
    return seen += STEP;
}
#pragma omp end declare target

static long count(void) {
    long seen;
#pragma omp target map(from : seen)
    seen = tally();
    return seen;
}

#if STEP == 3
long other(void);

int main(void) {
    for (int round = 0; round < 2; round++)
        printf("%ld %ld\n", count(), other());
}
#else
long other(void) { return count(); }
#endif
