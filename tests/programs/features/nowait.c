/* Kernels and data calls that only their `depend` clauses keep in order. */
#include <stdio.h>

enum { N = 4 };

int main(void) {
    int left[N] = {1, 2, 3, 4}, right[N] = {5, 6, 7, 8};

#pragma omp target enter data map(to: left) nowait depend(out: left)
#pragma omp target enter data map(to: right) nowait depend(out: right)

#pragma omp target nowait depend(inout: left)
    for (int i = 0; i < N; i++)
        left[i] *= 10;

#pragma omp target nowait depend(inout: right)
    for (int i = 0; i < N; i++)
        right[i] += 100;

#pragma omp target nowait depend(in: left) depend(inout: right)
    for (int i = 0; i < N; i++)
        right[i] += left[i];

#pragma omp target update from(left) nowait depend(inout: left)
#pragma omp target exit data map(release: left) nowait depend(inout: left)
#pragma omp target exit data map(from: right) nowait depend(inout: right)
#pragma omp taskwait

    for (int i = 0; i < N; i++)
        printf("%d %d\n", left[i], right[i]);
}
