/* Makes the entries and the call itself, as other compilers do: with three sizes for teams and for threads, and with
   their products beside them. REQUIRES adds a requirement. 0x20 is the one by which AMD's plugin turns on zero-copy. */
#include <stdint.h>
#include <stdio.h>

#pragma omp begin declare target device_type(nohost)
__attribute__((used)) void body(void *hidden, double *cell, uint32_t step) {
    __asm__(".globl add\n.type add, @function\n.set add, body"); /* clang hides device functions. */
    *cell += step;
}
#pragma omp end declare target

struct Entry {
    uint64_t reserved;
    uint16_t version, kind;
    uint32_t flags;
    void *addr;
    const char *name;
    uint64_t size, data;
    void *auxiliary;
};

struct Request {
    uint32_t version, count;
    void **bases, **begins;
    int64_t *sizes, *types;
    void *names, *mappers;
    uint64_t trip_count, flags;
    uint32_t teams[3], threads[3], dynamic_memory;
};

int __tgt_target_kernel(void *, int64_t, int32_t, int32_t, void *, struct Request *);

#ifndef FLAGS
#define FLAGS 0
#endif

static char key;
static struct Entry entries[] __attribute__((used, section("llvm_offload_entries"), aligned(8))) = {
    {0, 1, 1, 0, &key, "add"},
#ifdef REQUIRES
    {0, 1, 1, 0x10, 0, "", 0, REQUIRES},
#endif
};

int main(void) {
    double cell = 1;
    /* The upper half of the word is no part of the value. */
    void *words[] = {&cell, (void *)0x5ec2e70000000003};
    struct Request request = {3, 2, words, words, (int64_t[]){8, 4}, (int64_t[]){0x23, 0x320}, .flags = FLAGS, .teams = {2, 3, 4}, .threads = {8, 2, 1}};
    int status = __tgt_target_kernel(0, -1, 2 * 3 * 4, 8 * 2, &key, &request);
    printf("%g\n", cell);
    return status;
}
