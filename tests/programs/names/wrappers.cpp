// Arrays that one `map` clause has allocated, each of which a kernel has its own name for.
#include <stdio.h>

static double *allocate(int n) {
    double *local_buf = new double[n]();
#pragma omp target enter data map(to : local_buf[0:n])
    return local_buf;
}

struct Field {
    int n;
    double *values;
};

int main() {
    double *density = allocate(1), *energy = allocate(2), *later = allocate(3), *rows[2];
    Field field{4, allocate(4)};
    for (int k = 0; k < 2; k++) {
        rows[k] = new double[5 + k]();
#pragma omp target enter data map(to : rows[k][0:5 + k])
    }
    double *row = rows[1];
#pragma omp target
    density[0] = energy[1] = row[0] = 1;
#pragma omp target map(to : field, field.values[0:4])
    later[2] = field.values[0] = field.n;
#pragma omp target update from(later[0:3])
    printf("%g\n", later[2]);
}
