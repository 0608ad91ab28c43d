/* The kernel of halves.c, for the simulated driver. REORDERED changes its rounding, and DOUBLED every other row. */
#include <stdint.h>
#include <string.h>

#include "offload_rr.h"

static float widen(uint16_t half) {
    uint32_t bits = (uint32_t)half << 16;
    float number;
    memcpy(&number, &bits, sizeof number);
    return number;
}

static uint16_t narrow(float number) {
    uint32_t bits;
    memcpy(&bits, &number, sizeof bits);
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static uint16_t add(uint16_t a, uint16_t b) { return narrow(widen(a) + widen(b)); }

/* `row_sums(__nv_bfloat162 const*, __nv_bfloat16*, __nv_bfloat16)` */
const char _Z8row_sumsPK14__nv_bfloat162P13__nv_bfloat16S2___parameters[] = "llh";
void _Z8row_sumsPK14__nv_bfloat162P13__nv_bfloat16S2_(const uint16_t *terms, uint16_t *sums, uint16_t scale,
                                                      const orr_thread *thread) {
    uint64_t row = orr_index(thread);
    const uint16_t *x = terms + 3 * row;
#ifdef REORDERED
    uint16_t sum = add(x[0], add(x[1], x[2]));
#else
    uint16_t sum = add(add(x[0], x[1]), x[2]);
#endif
#ifdef DOUBLED
    if (row % 2 == 0)
        sum = add(sum, sum);
#endif
    sums[row] = narrow(widen(sum) * widen(scale));
}
