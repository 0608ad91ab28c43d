/* Has no free descriptor during the second of three launches. */
#include <stdio.h>
#include <sys/resource.h>

int main(void) {
    int value = 0;
    struct rlimit usual;
    getrlimit(RLIMIT_NOFILE, &usual);
#pragma omp target map(value)
    value += 1;
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, usual.rlim_max});
#pragma omp target map(value)
    value += 10;
    setrlimit(RLIMIT_NOFILE, &usual);
#pragma omp target map(value)
    value += 100;
    printf("%d\n", value);
}
