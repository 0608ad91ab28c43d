/* Maps its data in calls of their own round the launch, and asks for exact sizes, as rustc's `std::offload` does.
   With an argument, the kernel gets a private descriptor that has to be attached to the data, as Fortran's may. */
#include <stdint.h>
#include <stdio.h>

struct Descriptor { double *data; uint64_t count; };

#pragma omp begin declare target device_type(nohost)
__attribute__((used)) void body(void *hidden, double *cells, struct Descriptor *described) {
    __asm__(".globl scale\n.type scale, @function\n.set scale, body"); /* clang hides device functions. */
    cells[0] *= 3;
    for (uint64_t i = 2; described && i < described->count; i++)
        described->data[i] += i;
}
#pragma omp end declare target

static char key;
static struct {
    uint64_t reserved;
    uint16_t version, kind;
    uint32_t flags;
    void *addr;
    const char *name;
    uint64_t size, data;
    void *auxiliary;
} entry __attribute__((used, section("llvm_offload_entries"), aligned(8))) = {0, 1, 1, 0, &key, "scale"};

struct Request {
    uint32_t version, count;
    void **bases, **begins;
    int64_t *sizes, *types;
    void *names, *mappers;
    uint64_t trip_count, flags;
    uint32_t teams[3], threads[3], dynamic_memory;
};

typedef void Data(void *, int64_t, int32_t, void **, void **, int64_t *, int64_t *, void *, void *);
Data __tgt_target_data_begin_mapper, __tgt_target_data_end_mapper;
int __tgt_target_kernel(void *, int64_t, int32_t, int32_t, void *, struct Request *);

enum { TO = 1, FROM = 2, PARAMETER = 0x20, PRIVATE = 0x80, LITERAL = 0x100, ATTACH = 0x4000, EXACT_SIZES = 0x40 };

int main(int argc, char **argv) {
    double cell = 2, others[6] = {0};
    struct Descriptor descriptor = {others, 6};
    void *bases[] = {&cell, others}, *begins[] = {&cell, others + 2};
    int64_t sizes[] = {sizeof cell, 4 * sizeof *others};
    __tgt_target_data_begin_mapper(0, -1, 2, bases, begins, sizes, (int64_t[]){TO, TO}, 0, 0);
    struct Request request = {
        3, 2, (void *[]){&cell, argc > 1 ? &descriptor : 0}, begins, (int64_t[]){sizeof cell, sizeof descriptor},
        (int64_t[]){PARAMETER, PARAMETER | (argc > 1 ? PRIVATE | ATTACH : LITERAL)},
        .flags = EXACT_SIZES, .teams = {1, 1, 1}, .threads = {1, 1, 1}};
    int status = __tgt_target_kernel(0, -1, 1, 1, &key, &request);
    __tgt_target_data_end_mapper(0, -1, 2, bases, begins, sizes, (int64_t[]){FROM, FROM}, 0, 0);
    printf("%g %g\n", cell, others[5]);
    return status;
}
