/* Lambdas that capture by reference and by value. The runtime patches the pointers in a closure. */
#include <stdio.h>

constexpr int N = 4;

template <typename Body> static void for_each_index(Body body) {
#pragma omp target
    for (int i = 0; i < N; i++)
        body(i);
}

int main() {
    int values[N] = {1, 2, 3, 4}, *pointer = values, sum = 0, factor = 3;

#pragma omp target data map(values, sum)
    {
        for_each_index([&](int i) { values[i] += sum += values[i]; });
        for_each_index([=](int i) { pointer[i] *= factor; });
        for_each_index([&sum, pointer, factor](int i) { sum += pointer[i] + factor; });
    }

    printf("%d: %d %d %d %d\n", sum, values[0], values[1], values[2], values[3]);
}
