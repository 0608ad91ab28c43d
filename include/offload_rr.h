/* How a kernel on offload-rr's host device sees its grid.
 *
 * A kernel is a C function that returns void. It is called once for each thread of the launch,
 * with its arguments and then a pointer to an orr_thread:
 *
 *     void scale(float *x, float factor, uint64_t n, const orr_thread *t) {
 *         for (uint64_t i = orr_index(t); i < n; i += orr_count(t))
 *             x[i] *= factor;
 *     }
 *
 * Teams run one after another, and so do the threads of a team, with x changing fastest. There are
 * no races, and no barriers. A kernel that has no use for the pointer may leave it out.
 */
#ifndef OFFLOAD_RR_H
#define OFFLOAD_RR_H

#include <stdint.h>

typedef struct {
    uint32_t x, y, z;
} orr_dim3;

typedef struct {
    orr_dim3 thread;  /* this thread in its team: threadIdx in CUDA */
    orr_dim3 team;    /* this team in the grid: blockIdx */
    orr_dim3 threads; /* the size of a team: blockDim */
    orr_dim3 teams;   /* the size of the grid: gridDim */
    void *shared;     /* the team's dynamic shared memory: zeroed and 16-byte aligned, or null */
} orr_thread;

/* This thread's index along x, among all teams. */
static inline uint64_t orr_index(const orr_thread *t) {
    return (uint64_t)t->team.x * t->threads.x + t->thread.x;
}

/* The number of threads along x, in all teams. */
static inline uint64_t orr_count(const orr_thread *t) {
    return (uint64_t)t->teams.x * t->threads.x;
}

#endif
