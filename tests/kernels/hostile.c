/* A kernel that behaves while it is recorded, and misbehaves as MISBEHAVE says when it is replayed. */
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int asked_to(const char *what) {
    const char *wish = getenv("MISBEHAVE");
    return wish && strcmp(wish, what) == 0;
}

static void hang(void) {
    printf("hanging in process %d\n", (int)getpid());
    for (;;)
        pause();
}

static int recurse(volatile int depth) { return depth < 0 ? 0 : recurse(depth + 1) * depth + 1; }

__attribute__((constructor)) static void on_load(void) {
    if (getenv("ANNOUNCE"))
        fprintf(stderr, "loaded\n");
    if (asked_to("hang-on-load"))
        hang();
}

void behave(int32_t *x) { *x += 1; }

/* A size that malloc keeps a list of its own for, and that nothing else in a worker is likely to ask for. */
enum { RARE_SIZE = 1016 };

/* More blocks of one size than glibc keeps for a thread, so that taking them empties that list. */
enum { CACHED_BLOCKS = 16 };

/* Gives the right result, and leaves the process so that `misbehave` does what SABOTAGE says. */
void sabotage(int32_t *x) {
    const char *how = getenv("SABOTAGE");
    if (how && strcmp(how, "heap") == 0) {
        char *volatile blocks[CACHED_BLOCKS];
        for (int i = 0; i < CACHED_BLOCKS; i++)
            blocks[i] = malloc(RARE_SIZE);
        free(blocks[0]);
        free(blocks[1]);
        *(volatile uint64_t *)blocks[1] = 0x4141414141414141;
    } else if (how) {
        setenv("MISBEHAVE", how, 1);
    }
    *x += 1;
}

void misbehave(int32_t *x) {
    void *volatile blocks[CACHED_BLOCKS];
    for (int i = 0; i < CACHED_BLOCKS; i++)
        blocks[i] = malloc(RARE_SIZE);
    for (int i = 0; i < CACHED_BLOCKS; i++)
        free(blocks[i]);
    if (asked_to("segfault")) {
        printf("last words");
        *(volatile int32_t *)0x12340 = 1;
    }
    /* The child holds the worker's socket until the parent closes it. */
    if (asked_to("fork")) {
        if (fork() == 0) {
            struct pollfd socket = {3, POLLIN, 0};
            poll(&socket, 1, -1);
            _exit(0);
        }
        abort();
    }
    if (asked_to("overflow"))
        *x = recurse(0);
    if (asked_to("abort"))
        abort();
    if (asked_to("exit"))
        exit(0);
    if (asked_to("hang"))
        hang();
    if (asked_to("chatter"))
        printf("read %d from standard input\n", getchar());
    /* Only the first run in a process is wrong. The environment is not restored between runs. */
    if (asked_to("stumble")) {
        unsetenv("MISBEHAVE");
        *x += 100;
    }
    *x += 1;
}

/* Has the name of an OpenMP target region, and so gets every argument in an integer slot. */
void __omp_offloading_1_2_main_l3(uint64_t environment, int64_t *out, uint64_t float_bits) {
    const char *threads = getenv("OMP_NUM_THREADS");
    out[0] += 1;
    out[1] = (int64_t)(environment + float_bits);
    out[2] = threads ? atoi(threads) : 0;
}
