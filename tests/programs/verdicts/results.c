/* Ways to get data back. The first argument names one, and the second is a variant of it. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { N = 64, LARGE = 5 << 20 };

static int variant;

/* Other bytes in each run. */
static void *garbage(size_t size) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    long *memory = malloc(size);
    for (size_t i = 0; i < size / sizeof *memory; i++)
        memory[i] = now.tv_nsec + i;
    return memory;
}

static void fill(double *data, double value) {
#pragma omp target
    for (int i = 0; i < N; i++)
        data[i] = value + i;
}

static void download(double *data) {
#pragma omp target update from(data[:N])
}

/* One clause copies two arrays. Variant 1 loses a copy, and 2 repeats one. */
static void helper(void) {
    static double u[N], v[N];
#pragma omp target data map(to: u, v)
    {
        fill(u, 1), fill(v, 2);
        if (variant != 1)
            download(u);
        download(v);
        if (variant == 2)
            download(v);
    }
}

/* Each step sets one element. Variant 1 copies back less often, and 2 also leaves an element out in a step that it does not copy. */
static void steps(void) {
    static double history[N];
#pragma omp target data map(to: history)
    for (int step = 0; step < 8; step++) {
#pragma omp target
        history[step] = variant == 2 && step == 2 ? 0 : step + 1;
        if (variant == 0 || step == 1 || step == 7)
            download(history);
    }
}

/* Variant 1 gives each thread other items, 2 turns their order round, 3 rounds differently, and 4 gets one wrong. */
static void threads(void) {
#pragma omp parallel for schedule(static, 1) num_threads(3)
    for (int turn = 0; turn < 30; turn++) {
        int item = variant == 1 ? turn / 3 * 3 + (turn + 1) % 3 : variant == 2 ? 29 - turn : turn;
        double sum = 0, error = variant == 3 ? 1e-15 : variant == 4 && item == 20 ? 1e-3 : 0;
#pragma omp target map(tofrom: sum)
        sum = (item + 1) * (1 + error);
    }
}

/* Only the start of the array is written, and the rest is too large to keep. */
static void large(void) {
    double *field = garbage(2 * LARGE * sizeof *field), error = variant * 1e-15;
#pragma omp target data map(to: field[:2 * LARGE])
    {
        for (int step = 0; step < 4; step++) {
#pragma omp target
            for (int i = 0; i < N; i++)
                field[i] = (step + i + 1) * (step == 3 ? 1 + error : 1);
        }
#pragma omp target update from(field[:2 * LARGE])
    }
    printf("%g %d\n", field[3], memcmp(&field[N], &field[N + 1], sizeof *field) != 0);
}

/* The device leaves most of it as it finds it. */
static void partly_written(void) {
    for (int step = 0; step < 4; step++) {
        double *dirt = garbage(N * sizeof *dirt), *some = garbage(N * sizeof *some);
#pragma omp target map(to: dirt[:N])
        dirt[0] = 0;
#pragma omp target map(from: some[:N])
        some[1] = step + 1;
    }
}

struct vector {
    int count;
    double *data;
};
#pragma omp declare mapper(struct vector it) map(it, it.data[:it.count])

struct node {
    struct node *next;
    double value;
};

/* The runtime attaches one pointer, and the kernel sets others. */
static void pointers(void) {
    static double data[N];
    struct vector vector = {N, data};
    struct node *nodes = calloc(4, sizeof *nodes);
    int stride = 1 + variant;
#pragma omp target map(tofrom: vector, nodes[:4])
    for (int i = 0; i < 4; i++) {
        vector.data[i] = i + 1;
        nodes[i].next = &nodes[(i + stride) % 4];
    }
}

/* Variant 1 has other values, 2 copies in another order, and 3 loses a copy. */
static void explicit_copies(void) {
    int device = omp_get_default_device(), host = omp_get_initial_device();
    enum { SIZE = N * sizeof(double) };
    double *first = calloc(1, SIZE), *second = calloc(1, SIZE);
    double *a = omp_target_alloc(SIZE, device), *b = omp_target_alloc(SIZE, device);
#pragma omp target is_device_ptr(a, b)
    for (int i = 0; i < N; i++)
        a[i] = i + 1, b[i] = variant == 1 ? -i : 2 * i;
    if (variant == 2)
        omp_target_memcpy(second, b, SIZE, 0, 0, host, device);
    omp_target_memcpy(first, a, SIZE, 0, 0, host, device);
    if (variant < 2)
        omp_target_memcpy(second, b, SIZE, 0, 0, host, device);
    double last = 0;
    omp_target_memcpy_async(&last, a, sizeof last, 0, SIZE - sizeof last, host, device, 0, NULL);
#pragma omp taskwait
}

/* A child has a result too, and nothing runs at the end of either process. */
static void abrupt(void) {
    double value = 0;
    if (fork() == 0) {
#pragma omp target map(from: value)
        value = variant == 1 ? 3 : 2;
        _exit(0);
    }
    wait(NULL);
#pragma omp target map(from: value)
    value = 1;
    _exit(variant == 2);
}

/* Variant 1 leaves zeros out that the host gets, 2 zeros that the next kernel reads, and 3 zeros that nothing needs. */
static void zeros(void) {
    static double scratch[N], out[N];
    int mode = variant;
#pragma omp target data map(alloc: scratch) map(from: out)
    {
#pragma omp target
        for (int i = 0; i < N; i++)
            if (mode < 2 || (mode == 2) == (i >= N / 2))
                scratch[i] = 0;
#pragma omp target
        for (int i = 0; i < N; i++)
            if (i < N / 2)
                out[i] = scratch[i] + i;
            else if (mode != 1)
                out[i] = 0;
    }
}

/* Two arrays on the device come back through one on the host. Variant 1 loses the first. */
static void staged(void) {
    int device = omp_get_default_device(), host = omp_get_initial_device();
    static double stage[N];
    double *a = omp_target_alloc(sizeof stage, device), *b = omp_target_alloc(sizeof stage, device);
#pragma omp target is_device_ptr(a, b)
    for (int i = 0; i < N; i++)
        a[i] = i + 1, b[i] = -i;
    if (variant != 1)
        omp_target_memcpy(stage, a, sizeof stage, 0, 0, host, device);
    omp_target_memcpy(stage, b, sizeof stage, 0, 0, host, device);
    double spare = 0;
    if (variant != 2) {
#pragma omp target map(from: spare)
        spare = 1;
    }
}

/* Steps go to and fro between two arrays. Variant 1 copies only the last, and 2 gets that wrong. */
static void swapped(void) {
    static double arrays[2][N];
#pragma omp target data map(to: arrays)
    for (int step = 0; step < 6; step++) {
        fill(arrays[step % 2], variant == 2 ? 0.5 : step + 1);
        if (variant == 0 || step == 5)
            download(arrays[step % 2]);
    }
}

/* A value comes again but for rounding. Variant 1 copies only from then on. */
static void recurring(void) {
    static const double values[] = {1, 2 + 1e-15, 3, 2, 4};
    static double data[N];
#pragma omp target data map(to: data)
    for (int step = 0; step < 5; step++) {
        fill(data, values[step]);
        if (variant == 0 || step >= 3)
            download(data);
    }
}

/* A flag is set in the second step of three. Variant 1 sets it in the first. */
static void shifted(void) {
    int flag = 0, when = 1 - variant;
    for (int step = 0; step < 3; step++) {
#pragma omp target map(tofrom: flag)
        flag = step >= when;
    }
}

/* In variant 1, the first value is near both of variant 0, and the second only near the first. */
static void overlapping(void) {
    static const double values[][2] = {{1.0, 1.1}, {1.05, 0.95}};
#pragma omp parallel for ordered schedule(static, 1) num_threads(2)
    for (int turn = 0; turn < 2; turn++) {
        double sum = 0, value = values[variant][turn];
#pragma omp ordered
#pragma omp target map(tofrom: sum)
        sum = value;
    }
}

/* The device leaves a large array as it is. In variant 1 it adds a little. */
static void residual(void) {
    static double residuals[1 << 14];
    double value = variant * 1e-17, done = 0;
#pragma omp target map(tofrom: residuals, done)
    residuals[5] = value, done = 1;
}

/* More comes back at once than is held for comparing. Variant 1 has another value, and 2 a copy that brings nothing. */
static void huge(void) {
    enum { LEN = 260 << 20 };
    char *bytes = calloc(LEN, 1), value = variant == 1 ? 2 : 1;
    static double small[N];
#pragma omp target data map(to: small)
    fill(small, 0);
#pragma omp target data map(alloc: bytes[:LEN])
    {
#pragma omp target
        bytes[7] = value;
        for (int copy = 0; copy <= (variant == 2); copy++) {
#pragma omp target update from(bytes[:LEN])
        }
    }
}

static void square_tile(double *tile, int first, int count) {
#pragma omp target map(from: tile[:count])
    for (int i = 0; i < count; i++)
        tile[i] = (first + i + 1) * (first + i + 1);
}

/* Variant 1 has other tiles, 2 only one, 3 forgets their offset, and 4 loses the last. */
static void tiles(void) {
    static double all[N];
    int size = variant == 1 ? 8 : variant == 2 ? N : 16;
    for (int first = 0; first < (variant == 4 ? N - size : N); first += size)
        square_tile(all + (variant == 3 ? 0 : first), first, size);
}

__attribute__((noinline)) static double mass(void) {
    double sum = 0;
    if (variant == 1) {
#pragma omp target map(to: sum)
        sum = 1;
    } else {
#pragma omp target map(tofrom: sum)
        sum = 1;
    }
    return sum;
}

__attribute__((noinline)) static double energy(void) {
    double sum = 0;
#pragma omp target map(tofrom: sum)
    sum = 2;
    return sum;
}

/* Two variables have one name, and maybe one address. Variant 1 loses the copy of the first. */
static void namesakes(void) {
    printf("%g\n", mass());
    printf("%g\n", energy());
}

/* Each item has a sum of its own. Variant 1 leaves the first out. */
static void items(void) {
    for (int item = variant; item < 6; item++) {
        double sum = 0;
#pragma omp target map(tofrom: sum)
        sum += item + 0.1;
    }
}

/* Two kernels add to one scalar. Variant 1 fuses them, and 2 also copies it back only once. */
static void total(void) {
    double sum = 0;
    if (variant == 2) {
#pragma omp target enter data map(to: sum)
    }
    for (int step = 0; step < 20; step++) {
        if (variant == 0) {
#pragma omp target map(tofrom: sum)
            sum += 0.1;
#pragma omp target teams distribute parallel for reduction(+: sum)
            for (int i = 0; i < 1; i++)
                sum += step;
        } else {
#pragma omp target map(tofrom: sum)
            sum = sum + 0.1 + step;
        }
    }
    if (variant == 2) {
#pragma omp target exit data map(from: sum)
    }
}

/* Variant 1 leaves out zeros that only the later steps read. */
static void late_zeros(void) {
    static double scratch[N], out[N];
    if (variant == 1) {
#pragma omp target enter data map(alloc: scratch)
    } else {
#pragma omp target enter data map(to: scratch)
    }
    for (int step = 0; step < 30; step++) {
#pragma omp target
        out[0] += step < 5 ? 1 : scratch[0];
    }
}

int main(int argc, char **argv) {
    static const struct { const char *name; void (*run)(void); } all[] = {
        {"helper", helper}, {"steps", steps}, {"threads", threads}, {"large", large}, {"partly_written", partly_written},
        {"pointers", pointers}, {"explicit", explicit_copies}, {"abrupt", abrupt}, {"zeros", zeros}, {"staged", staged},
        {"swapped", swapped}, {"recurring", recurring}, {"shifted", shifted}, {"overlapping", overlapping}, {"residual", residual},
        {"huge", huge}, {"tiles", tiles}, {"namesakes", namesakes}, {"items", items},
        {"total", total}, {"late_zeros", late_zeros},
    };
    variant = atoi(argv[2]);
    for (size_t i = 0; i < sizeof all / sizeof *all; i++)
        if (strcmp(argv[1], all[i].name) == 0)
            all[i].run();
}
