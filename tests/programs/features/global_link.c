/* A `link` global, which device code reaches through a pointer that is set when it is mapped. */
#include <stdio.h>

int linked[3] = {1, 2, 3};
#pragma omp declare target link(linked)

#pragma omp begin declare target
void add_to_linked(int index, int amount) { linked[index] += amount; }
#pragma omp end declare target

int main(void) {
#pragma omp target map(linked)
    linked[0] += 10;

#pragma omp target data map(linked)
#pragma omp target
    add_to_linked(2, 20);

    printf("%d %d %d\n", linked[0], linked[1], linked[2]);
}
