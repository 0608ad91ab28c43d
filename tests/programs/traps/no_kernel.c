/* Has a kernel, but only reaches it if it is given an argument. */
#include <stdio.h>

int main(int argc, char **argv) {
    int value = 1;

    if (argc > 1) {
#pragma omp target map(value)
        value += 41;
    }

    printf("%d\n", value);
}
