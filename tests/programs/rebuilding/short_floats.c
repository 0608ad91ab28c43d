/* The 16-bit floats of clang, and one that is declared as CUDA's headers do. */
#include <stdio.h>

struct __nv_bfloat16 {
    unsigned short bits;
};

int main(void) {
    _Float16 half[2] = {0};
    __bf16 brain[2] = {0};
    struct __nv_bfloat16 wrapped[2] = {0};
#pragma omp target map(half, brain, wrapped)
    half[0] = 1, brain[0] = 1, wrapped[0].bits = 0x3f80;
    printf("%x\n", wrapped[0].bits);
}
