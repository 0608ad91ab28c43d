/* Each kind of parameter that the check of arguments has to know. It is C, and also C++. */
#include <stdbool.h>
#include <stdint.h>

#include "offload_rr.h"

typedef float real;
typedef float float4 __attribute__((vector_size(16)));
enum colour { RED, GREEN };
struct particle { double mass; int32_t id, cell; };
struct span { float *data; uint64_t len; };
struct weighted { float *data; float weight; };
struct spaced { float a; uint32_t unused; double b; };
struct pair { float a, b; };
struct indices { uint32_t thread[3], team[3]; };

void saxpy(float a, const float *x, float *y, uint64_t n, const orr_thread *t) {
    for (uint64_t i = orr_index(t); i < n; i += orr_count(t))
        y[i] += a * x[i];
}

/* An optimiser inlines the kernel above here, and then describes it twice. */
__attribute__((flatten)) void twice(float *y, const orr_thread *t) { saxpy(1, y, y, 1, t); }

void nothing(void) {}

void unused(int32_t first, double second, int32_t *out) { *out = 1; }

void aliases(real *__restrict const out, const volatile real scale, enum colour colour, bool flag, uint32_t count) {
    *out = scale + (int)colour + flag + count;
}

void narrow(int32_t *out, uint8_t byte) { *out = byte; }

void untyped(void *any, const char *text, unsigned char *out) { *out = *(char *)any + *text; }

void vectors(float4 *v) { *v += *v; }

void halves(_Float16 *out, _Float16 value) { *out = value; }

void particles(struct particle *all) { all->id++; }

void rows(float **table) { **table = 4; }

void by_value(struct span span, struct pair pair) { span.data[span.len - 1] = pair.a - pair.b; }

void by_integer(uintptr_t address) { *(float *)address = 5; }

void own_thread(uint32_t *out, const struct indices *thread) { *out = thread->team[0]; }

void opaque_thread(uint32_t *out, void *t) { *out = ((const uint32_t *)t)[6]; }

/* These could be the start of a thread, and are data. */
void cells(uint32_t *out, const struct indices *all) { *out = all->team[0]; }
void raw(uint32_t *out, const void *from) { *out = *(const uint32_t *)from; }

/* x86-64 has one register left for the structure, which therefore goes on the stack. */
void late_span(int a, int b, int c, int d, int e, struct span span) { span.data[span.len - 1] = a + b + c + d + e; }
void stacked_span(int a, int b, int c, int d, int e, int f, int g, int h, struct span span) { span.data[span.len - 1] = a + h; }

void after_pair(struct pair pair, int a, int b, int c, int d, struct span span) { span.data[span.len - 1] = pair.b + d; }

void spaced(struct spaced it, float *out) { *out = it.a + it.b; }
void by_vector(float4 v, float *out) { *out = v[3]; }

void padded(struct weighted it) { *it.data = it.weight; }

void variadic(int32_t *out, ...) { *out = 6; }
