/* Kernels whose state is not just exported numbers. */
#include <stdint.h>
#include <stdlib.h>

void count_calls(int32_t *out) {
    static int32_t calls;
    *out = ++calls;
}

/* The C library exports functions with these names. */
int32_t error = 3, sleep = 4;

void add_namesakes(int32_t *out) { *out = error + sleep++; }

static int32_t twice(int32_t x) { return 2 * x; }
static int32_t negated(int32_t x) { return -x; }

int32_t values[2] = {10, 20};
int32_t *cursor = values;
int32_t (*operation)(int32_t) = twice;

/* Reads and writes pointers into the image: in an argument, in memory and in globals. */
void follow(const int32_t *argument, int32_t **stored, int32_t *out) {
    *out = operation(*argument + **stored + *cursor);
    *stored = cursor++;
    operation = negated;
}

/* Pointers to the rest of the process: from the loader, from a constructor and from the kernel. */
struct {
    long (*function)(long);
    int64_t calls;
} imported = {labs, 0};
int32_t *table;

__attribute__((constructor)) static void make_table(void) {
    table = malloc(sizeof *table);
    *table = 30;
}

__attribute__((destructor)) static void free_table(void) { free(table); }

void call_imported(int32_t *out) {
    *out = (int32_t)(imported.function(-7) + imported.calls++) + *table;
    imported.function = (long (*)(long))(void (*)(void))llabs;
}
