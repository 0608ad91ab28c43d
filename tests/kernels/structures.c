/* Structures of each class that C's calling conventions tell apart. */
#include <stdbool.h>
#include <stdint.h>

struct floats { float a, b; };
struct mixed { double a; int32_t b; float c; };
struct bytes { uint8_t a, b, c; };
struct largest { double *out; uint64_t words[4095]; };

void in_registers(double *out, struct floats f, bool flag, struct mixed m, struct bytes b) {
    const double all[] = {f.a, f.b, flag, m.a, m.b, m.c, b.a, b.b, b.c};
    for (int i = 0; i < 9; i++)
        out[i] = all[i];
}

void largest(struct largest it) {
    for (int i = 0; i < 4095; i++)
        *it.out += it.words[i];
}
