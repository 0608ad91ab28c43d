/* The kernels of the back-end suite: for the host, the simulated drivers, nvcc and hipcc. */
#include <stdbool.h>
#include <stdint.h>

#if defined(__CUDACC__) || defined(__HIP__)
#ifdef __HIP__
#include <hip/hip_runtime.h>
#endif
#define KERNEL(name, letters, ...) extern "C" __global__ void name(__VA_ARGS__)
#define KERNEL_WITHOUT_PARAMETERS(name) extern "C" __global__ void name()
#define GLOBAL __device__
#define INDEX ((uint64_t)blockIdx.x * blockDim.x + threadIdx.x)
#define SHAPE {gridDim.x, gridDim.y, gridDim.z, blockDim.x, blockDim.y, blockDim.z}
#else
#include "offload_rr.h"
/* The letters tell the simulated drivers what a GPU image's metadata would. */
#define KERNEL(name, letters, ...) \
    const char name##__parameters[] = letters; \
    void name(__VA_ARGS__, const orr_thread *t)
#define KERNEL_WITHOUT_PARAMETERS(name) \
    const char name##__parameters[] = ""; \
    void name(void)
#define GLOBAL
#define INDEX orr_index(t)
#define SHAPE {t->teams.x, t->teams.y, t->teams.z, t->threads.x, t->threads.y, t->threads.z}
#endif

struct node {
    struct node *next;
    int64_t value;
};

GLOBAL int32_t counter = 5;

KERNEL_WITHOUT_PARAMETERS(count) { counter += 1; }

KERNEL(increment, "l", int32_t *x) { *x += 1; }

KERNEL(saxpy, "fllh", float a, const float *x, float *y, uint16_t n) {
    if (INDEX < n)
        y[INDEX] += a * x[INDEX];
}

/* Each parameter needs padding before it. */
KERNEL(mixed, "bdhlbi", uint8_t a, double b, uint16_t c, double *out, uint8_t d, int32_t e) {
    out[0] = a, out[1] = b, out[2] = c, out[3] = d, out[4] = e;
}

struct line {
    const double *x;
    double *y;
    double slope, intercept;
    uint64_t count;
};

/* The structure needs padding before it. */
KERNEL(evaluate, "bsb", bool negates, struct line line, bool adds_intercept) {
    if (INDEX < line.count)
        line.y[INDEX] = (negates ? -line.slope : line.slope) * line.x[INDEX] + (adds_intercept ? line.intercept : 0);
}

KERNEL(sum_list, "ll", const struct node *head, int64_t *sum) {
    for (; head; head = head->next)
        *sum += head->value + counter;
}

KERNEL(shape, "l", uint32_t *out) {
    const uint32_t sizes[] = SHAPE;
    for (int i = 0; i < 6; i++)
        out[i] = sizes[i];
}
