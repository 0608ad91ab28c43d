// Serial kernels that copy whole objects from their stack, with whatever lies in the padding and in the unused part of a union.
#include <cstdio>
#include <optional>

struct Tagged {
    int is_real;
    union {
        char letter;
        double real;
    };
};

#pragma omp declare target
std::optional<double> root(double x) {
    if (x < 0)
        return {};
    return x;
}

void make(Tagged *to, int i) {
    Tagged it;
    it.is_real = i & 1;
    if (it.is_real)
        it.real = i;
    else
        it.letter = i;
    *to = it;
}
#pragma omp end declare target

int main() {
    std::optional<double> roots[8];
    Tagged tagged[8];
#pragma omp target map(from : roots)
    for (int i = 0; i < 8; i++)
        roots[i] = root(i - 4);
#pragma omp target map(from : tagged)
    for (int i = 0; i < 8; i++)
        make(tagged + i, i);
    std::printf("%g %d\n", *roots[6], tagged[2].letter);
}
