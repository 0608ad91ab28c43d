// It copies nothing back, so its launches decide. Each macro changes what one of them writes.
#include <cstdlib>
#include <ctime>
#include <sys/mman.h>

#ifndef TABLE
#define TABLE low
#endif
#ifndef TEXT
#define TEXT "passed"
#endif
#ifndef FUNCTION
#define FUNCTION twice
#endif
#ifndef CLASS
#define CLASS Square
#endif
#ifndef THIRD
#define THIRD / 3
#endif
#ifndef QUALIFIER
#define QUALIFIER
#endif
#ifndef LOW_HALF
#define LOW_HALF 16
#endif

enum { N = 32 };

#pragma omp begin declare target
double twice(double x) { return 2 * x; }
double half(double x) { return x / 2; }
static const double low[2] = {1, 2}, high[2] = {3, 4};
struct Shape { virtual int sides() const { return 0; } };
struct Square : Shape { int sides() const override { return 4; } };
struct Triangle : Shape { int sides() const override { return 3; } };
struct Choice { double (*function)(double); const double *table; const char *text; void *table_of_class; } chosen;
#pragma omp end declare target

// Nothing reads `garbage`.
struct Work { long garbage; double flux[N], change[N]; };

void produce(QUALIFIER double *in, Work *work) {
#pragma omp target
    for (int i = 0; i < N; i++)
        work->flux[i] = in[i] THIRD;
}

void consume(Work *work) {
#pragma omp target
    for (int i = 1; i < N; i++)
        work->change[i] = work->flux[i] - work->flux[i - 1];
}

int main() {
    static double in[N];
    static Work work;
    static char pair[8];
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    work.garbage = now.tv_nsec;
    for (int i = 0; i < N; i++)
        in[i] = 1e6 + i * 1e-3;
    // Two integers in `pair` look like an address in this.
    mmap((void *)0x200000000000, 1 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
#pragma omp target data map(to: in, work, pair)
    {
#pragma omp target
        {
            CLASS shape;
            chosen = {FUNCTION, TABLE + 1, TEXT, *reinterpret_cast<void **>(&shape)};
            reinterpret_cast<int *>(pair)[0] = LOW_HALF, reinterpret_cast<int *>(pair)[1] = 0x2000;
        }
        for (int step = 0; step < 3; step++)
            produce(in, &work), consume(&work);
    }
}
