/* One kernel stores what no recording holds, and the other loses an update in every second run of a process. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#ifndef OFFSET
#define OFFSET 0
#endif

int main(void) {
    long process = 0;
    double sum = 0;
#pragma omp target map(process)
    process = getpid() + OFFSET;
#pragma omp target map(sum)
    sum = getenv("TURN") ? (unsetenv("TURN"), 1e6) : (setenv("TURN", "", 1), 2e6);
    printf("%g\n", sum);
}
