/* Spends its time in copies, and prints the seconds of those after the first that fill the budget for results. The arguments are
 * `back` or `both`, the bytes of each copy, and their number. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    long count = atol(argv[2]) / sizeof(double), copies = atol(argv[3]);
    long warm_up = count > 32 ? 1 + (80 << 20) / atol(argv[2]) : 1;
    int is_back_only = strcmp(argv[1], "back") == 0;
    double *data = malloc(count * sizeof *data), start = 0;
    for (long i = 0; i < count; i++)
        data[i] = i;
#pragma omp target data map(to: data[:count]) if(is_back_only)
    for (long copy = -warm_up; copy < copies; copy++) {
        if (copy == 0)
            start = omp_get_wtime();
#pragma omp target map(tofrom: data[:count])
        data[(copy + warm_up) % count] += 1;
#pragma omp target update from(data[:count]) if(is_back_only)
    }
    printf("%f\n", omp_get_wtime() - start);
}
