// Kernels whose bodies a test replaces, on classes that have bytes without a value. The program prints all results.
#include <cstdio>
#include <optional>

constexpr int N = 9;

struct Body {
    Body() {}
    double mass = 1;
    int id = 0;
};

// Its member lies in the padding at the end of a `Body`.
struct Charged : Body {
    float charge = 0;
};

struct Tagged {
    int is_real;
    union {
        char letter;
        double real;
    };
};

#pragma omp declare target
__attribute__((noinline)) std::optional<double> half(int i) {
    if (i % 3 == 0)
        return {};
    return i / 2.0;
}
#pragma omp end declare target

void charge() {
    Charged all[N];
    Body *bodies = all;
#pragma omp target map(bodies[ : N])
    for (int i = 0; i < N; i++) {
        Charged &it = static_cast<Charged *>(bodies)[i];
        DERIVED
    }
    for (const Charged &it : all)
        std::printf("%a %d %a\n", it.mass, it.id, it.charge);
}

void halve() {
    std::optional<double> halves[N];
#pragma omp target map(halves)
    { OPTIONAL }
    for (const auto &it : halves)
        std::printf("%a\n", it.value_or(-1));
}

void tag() {
    Tagged tagged[N] = {};
#pragma omp target map(tagged)
    for (int i = 0; i < N; i++) {
        Tagged &it = tagged[i];
        TAGGED
    }
    for (const Tagged &it : tagged)
        std::printf("%a\n", it.is_real ? it.real : it.letter);
}

int main() {
    charge();
    halve();
    tag();
}
