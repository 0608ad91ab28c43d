/* Sections whose bases lie far from their data: one of associated memory that the kernel reads, and one that it does not. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct View { double *data; char *on_host; };

int main(void) {
    struct View view = {calloc(4100, sizeof(double)), strdup("a host pointer, which lies between the other base and its data")};
    double *foreign = calloc(100, sizeof(double)), sum = 0;
    char *unrelated = calloc(8004096, 1);
    strcpy(unrelated + 8000000, getenv("SECRET"));
    foreign[1] = 7;
    omp_target_associate_ptr(view.data + 4000, foreign, 100 * sizeof(double), 0, omp_get_default_device());
#pragma omp target enter data map(to : view, view.data[4000 : 100], unrelated[8000000 : 4096])
#pragma omp target map(sum)
    sum = view.data[4001];
    printf("%g\n", sum);
}
