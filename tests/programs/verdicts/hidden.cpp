// Kernels with edits, chosen by EDIT, whose faults a single run on the recorded memory does not show.
#include <cmath>
#include <cstdio>

#ifndef EDIT
#define EDIT 0
#endif

enum { COPY_PAST = 1, READ_PAST, NO_RESET, PAST_GLOBAL, FAR_PAST, DERIVED, FEW_MEMBERS, REORDERED_SUM };
enum { N = 100, MANY = 110000 };

#ifdef OTHER_MEMBERS
struct Pair { double second, first; };
#else
struct Pair { double first, second; };
#endif
struct Pairs { Pair *all; };
struct Record { int set, never_set, zeroed; };

#ifndef CELL
#define CELL double
#endif
#pragma omp declare target
CELL table[8];
#pragma omp end declare target

template <class Derived> struct Base {
    double time = 1;
    int step = 0;
    void run() {
#pragma omp target map(this[0 : 1])
        static_cast<Derived *>(this)->count += EDIT == DERIVED ? 9 : 1;
    }
};
// Its member lies in what is padding to the base.
struct Simulation : Base<Simulation> { int count = 5; };

static double x[N], y[N], sum;
static Record records[MANY];

static void arrays() {
#pragma omp target data map(to : x) map(from : y)
    {
#pragma omp target map(sum)
        for (int i = 0; i < N + (EDIT == READ_PAST); i++)
            sum += EDIT == REORDERED_SUM ? *(x + N - 1 - i) : *(x + i);
#pragma omp target
        for (int i = 0; i < N; i++) {
            if (EDIT != NO_RESET)
                y[i] = 0;
            y[i] = std::fmax(y[i], x[i]);
            if (EDIT == COPY_PAST || EDIT == FAR_PAST)
                ((volatile double *)y)[EDIT == FAR_PAST ? N + 2000 : N] = ((volatile double *)x)[N];
        }
    }
}

static void others() {
#pragma omp target
    for (int i = 0; i < 8 + (EDIT == PAST_GLOBAL); i++)
        ((volatile CELL *)table)[i] = 8 - i;
#pragma omp target map(from : records)
    for (int i = 0; i < MANY; i++) {
        records[i].set = 1;
        if (EDIT != FEW_MEMBERS)
            records[i].zeroed = 0;
    }
    Pair pair = {};
    pair.first = 3;
    Pairs pairs = {&pair};
#pragma omp target map(pairs, pairs.all[0 : 1])
    pairs.all->second = pairs.all->first;
}

static void independent() {
#ifndef SWAPPED
#pragma omp target map(x)
    x[0] += 1;
#endif
#pragma omp target map(x)
    x[1] *= 3;
#ifdef SWAPPED
#pragma omp target map(x)
    x[0] += 1;
#endif
}

int main() {
    for (int i = 0; i < N; i++)
        x[i] = 1.0 / (i + 1);
    arrays();
    others();
    Simulation simulation;
    simulation.run();
    independent();
    std::printf("%g %g %d\n", sum, y[5], simulation.count);
}
