/* A device global that points to mapped memory. */
#include <stdio.h>

#pragma omp begin declare target
int *table;

void add_to_table(int index, int amount) { table[index] += amount; }
#pragma omp end declare target

int main(void) {
    int values[3] = {1, 2, 3};
    table = values;

#pragma omp target data map(table[:3])
    {
#pragma omp target
        add_to_table(0, 10);

#pragma omp target map(table[:3])
        table[2] += table[0];
    }

    printf("%d %d %d\n", values[0], values[1], values[2]);
}
