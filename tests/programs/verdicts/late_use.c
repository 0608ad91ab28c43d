/* The first kernel does not use the array. */
#include <stdlib.h>

int main(int argc, char **argv) {
    double *late = calloc(4, sizeof *late);
    int count = 0;
    late[0] = atof(argv[1]);
#pragma omp target data map(late[:4])
    {
#pragma omp target map(count)
        count++;
#pragma omp target
        late[1] = late[0];
    }
}
