/* The kernel of client.c's scene `tiles`, which states how long it takes, so that tests of tuning need no real time. */
#include <stdint.h>

#include "offload_rr.h"

struct thread {
    orr_thread place;
    uint32_t cluster[3], cooperative;
    uint64_t stack_size, textures;
    uint32_t *microseconds;
};

#ifndef TIME
#define TIME 1000
#endif

#ifndef ROWS
#define ROWS rows
#endif

/* It adds `step` to `rows` rows of 64 values, through a word of shared memory for each thread. With TILE, it is right only for teams of that width. */
const char tiles__parameters[] = "lii";
void tiles(int32_t *values, int32_t rows, int32_t step, const struct thread *t) {
    const orr_dim3 threads = t->place.threads;
#ifdef TILE
    uint32_t column = t->place.team.x * TILE + t->place.thread.x;
#else
    uint32_t column = orr_index(&t->place);
#endif
    uint32_t row = t->place.team.y * threads.y + t->place.thread.y;
    *t->microseconds = TIME;
    if (column < 64 && row < (uint32_t)ROWS) {
        int32_t *mine = (int32_t *)t->place.shared + t->place.thread.y * threads.x + t->place.thread.x;
        *mine = values[row * 64 + column];
        values[row * 64 + column] = *mine + step;
    }
}
