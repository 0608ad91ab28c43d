/* Well-behaved kernels. */
#include <stddef.h>
#include <string.h>

#include "offload_rr.h"

#ifndef STEP
#define STEP 1
#endif

int32_t g = 5;
const int32_t primes[3] = {2, 3, 5};

void nothing(void) {}

void saxpy(float a, const float *x, float *y, uint64_t n, const orr_thread *t) {
    uint64_t i = orr_index(t);
    if (i < n)
        y[i] += a * x[i];
}

void increment(int32_t *x) { *x += STEP; }

void increment_global(void) { g += STEP; }

void copy_global(int32_t *out) { *out = g; }

/* Gives one page a content that no other page has. */
void stamp_page(uint64_t *words, uint64_t page) {
    for (uint64_t i = 0; i < 512; i++)
        words[page * 512 + i] = ~(page * 512 + i);
}

/* More integers and more floats than there are registers for either. */
void mixed(double *out, int8_t a, uint8_t b, int16_t c, uint16_t d, int32_t e, uint32_t f, int64_t h,
           uint64_t i, float j, double k, float l, double m, float n, double o, float p, double q,
           float r, double s, int8_t u, const orr_thread *t) {
    const double all[] = {a, b, c, d, e, f, h, i, j, k, l, m, n, o, p, q, r, s, u, t->teams.x};
    memcpy(out, all, sizeof all);
}

/* Appends each thread's view of the grid to a log, whose first word counts them. */
void log_threads(uint32_t *log, const orr_thread *t) {
    memcpy(log + 1 + 12 * log[0]++, t, offsetof(orr_thread, shared));
}

/* Each team counts its threads in shared memory. */
void count_in_shared(uint32_t *counts, const orr_thread *t) {
    counts[t->team.x] = t->shared ? ++*(uint32_t *)t->shared : 1000;
}

struct node {
    struct node *next;
    int64_t value;
};

void sum_list(const struct node *head, int64_t *sum) {
    for (; head; head = head->next)
        *sum += head->value;
}

#define NUMBERED(n) \
    void numbered_##n(int32_t *x) { x[n] = x[n ? n - 1 : 0] * 3 + n + 1; }
NUMBERED(0) NUMBERED(1) NUMBERED(2) NUMBERED(3) NUMBERED(4) NUMBERED(5) NUMBERED(6) NUMBERED(7)
NUMBERED(8) NUMBERED(9) NUMBERED(10) NUMBERED(11) NUMBERED(12) NUMBERED(13) NUMBERED(14)
NUMBERED(15) NUMBERED(16)
