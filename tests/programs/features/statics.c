/* Statics at file and function scope, which keep their values but are not in the entry table. */
#include <stdio.h>

#pragma omp begin declare target
static int total = 100;

static int next_ticket(void) {
    static int ticket;
    return ++ticket;
}
#pragma omp end declare target

int main(void) {
    for (int round = 0; round < 3; round++) {
        int result = 0;
#pragma omp target map(result)
        result = total += next_ticket();
        printf("%d\n", result);
    }
}
