/* The parameters that only C++ has. */
#include <cstdint>

enum class Mode : std::uint8_t { Add, Subtract };
struct Owner { float value; ~Owner() { value = 0; } };

namespace solver {
void step(double &x, const Mode mode, int) { x += mode == Mode::Add ? 1 : -1; }
}

template <class T> void scale(T *x, T factor) { *x *= factor; }
template void scale(float *, float);

template <class... Ts> void sum(double *out, Ts... terms) { *out = (terms + ...); }
template void sum(double *, float, int);

template <class... Ts> void clear(Ts *...pointers) { ((*pointers = 0), ...); }
template void clear(double *, int *);

void owned(float *out, Owner owner) { *out = owner.value; }

/* x86-64 passes nothing for a class without data. */
struct Tag {};
void tagged(Tag, float *out) { *out = 7; }

/* OpenCL's vector of 16 floats has this name too. */
struct float16 { std::uint16_t bits; };
void negate(float16 *x) { x->bits ^= 0x8000; }

/* This is data, and not the thread that the host passes. */
struct Thread { std::uint32_t id, stack, state; };
void wake(Thread *one) { one->state = 1; }
