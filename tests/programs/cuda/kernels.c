/* The kernels of client.c and of the other clients, for the simulated driver. */
#include <stdint.h>

#include "offload_rr.h"

/* What the simulated driver tells besides. */
struct thread {
    orr_thread place;
    uint32_t cluster[3], cooperative;
    uint64_t stack_size, textures;
};

#define KERNEL(name, letters, ...) \
    const char name##__parameters[] = letters; \
    void name(__VA_ARGS__, const struct thread *t)
#define INDEX orr_index(&t->place)

#ifndef STEP
#define STEP 1
#endif

struct view { float *data; int64_t length; double scale; char tag[16]; };
struct tensor_map { uint64_t opaque[16]; };

int32_t table[8];
int32_t *chosen;
static int32_t calls = 3;

#ifdef WIDER
KERNEL(add, "ll", int32_t *x, int64_t n) {
#else
KERNEL(add, "li", int32_t *x, int32_t n) {
#endif
    if (INDEX < (uint64_t)n)
        x[INDEX] += STEP;
}

/* `saxpy(float, float const*, float*, int)` */
KERNEL(_Z5saxpyfPKfPfi, "flli", float a, const float *x, float *y, int32_t n) {
    if (INDEX < (uint64_t)n)
        y[INDEX] += a * x[INDEX] * STEP;
}

KERNEL(by_value, "bs", int8_t shift, struct view view) {
    if (INDEX < (uint64_t)view.length)
        view.data[INDEX] = view.data[INDEX] * view.scale + shift + view.tag[1];
}

KERNEL(stamp, "ll", uint64_t *x, uint64_t size) {
    for (uint64_t i = 0; i < size / 8; i += 8192)
        x[i] = size + 2 * i;
}

KERNEL(gather, "ll", int32_t *const *from, int32_t *to) { *to += **from; }

KERNEL(choose, "i", int32_t index) { chosen = table + index; }

KERNEL(follow, "l", int32_t *x) { *x += ++*chosen + ++calls; }

KERNEL(describe, "l", uint64_t *x) {
    x[0] = t->cluster[0] + 100 * t->cooperative + t->stack_size;
}

KERNEL(share, "l", int32_t *x) { *x += ((int32_t *)t->place.shared)[20000] + 1; }

KERNEL(through_map, "it", int32_t value, struct tensor_map map) { *(int32_t *)map.opaque[0] += value; }

KERNEL(no_map, "t", struct tensor_map large) { *(int32_t *)large.opaque[0] += large.opaque[1]; }

KERNEL(at_offset, "ll", int32_t *x, int64_t offset) {
    *x += 1;
    if (STEP == 1)
        x[offset] += 1;
}

KERNEL(sample, "ll", uint64_t texture, int32_t *x) { *x += texture <= t->textures ? 7 : 1; }

/* Says that it has started, and waits for an answer. */
KERNEL(meet, "ll", volatile int32_t *flags, int32_t *x) {
    for (flags[0] = 1; !flags[1];)
        ;
    *x += 1;
}

/* The same through two pipes, which a replay does not have. */
long read(int, void *, unsigned long), write(int, const void *, unsigned long);
KERNEL(pause_for, "iil", int32_t started, int32_t go_on, int32_t *x) {
    char byte = 0;
    if (write(started, &byte, 1) == 1)
        read(go_on, &byte, 1);
    *x += 1;
}

int usleep(unsigned);
KERNEL(nap, "l", int32_t *x) { usleep(500000), *x += 1; }

KERNEL(crash, "l", int32_t *x) { *x = *(volatile int32_t *)8; }
