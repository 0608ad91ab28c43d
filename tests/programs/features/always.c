/* `always`, which copies although the data is present. */
#include <stdio.h>

int main(void) {
    int value = 1;

#pragma omp target data map(to: value)
    {
        value = 20;
#pragma omp target map(always, to: value)
        value += 3;
        printf("%d\n", value);

#pragma omp target map(always, from: value)
        value *= 2;
        printf("%d\n", value);

        value += 100;
#pragma omp target map(always, tofrom: value)
        value *= 5;
        printf("%d\n", value);
    }
}
