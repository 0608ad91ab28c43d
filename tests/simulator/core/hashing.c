/* The product's hashing kernels, as an image for the simulated driver. */
#include "../../../include/offload_rr.h"

#define KERNEL(name, ...) void name(__VA_ARGS__, const orr_thread *place)
#define INDEX orr_index(place)
#define GLOBAL

const char offload_rr_accumulate__parameters[] = "llll";
const char offload_rr_finish__parameters[] = "lllll";

#include "../../../src/shared/bulk/kernels.c"
