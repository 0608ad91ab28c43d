/* Runs whose times are easily got wrong. `steady` takes 50 ms in each. */
#include <omp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#pragma omp declare target(usleep, raise)

static void steady(void) {
#pragma omp target
    usleep(50000);
}

/* One launch in 5,000 takes 100 ms. */
static void rare(void) {
    for (int i = 1; i <= 20000; i++) {
#pragma omp target
        if (i % 5000 == 0)
            usleep(100000);
    }
}

/* The process dies after 300 ms in this kernel. */
static void killed(void) {
#pragma omp target
    usleep(300000), raise(SIGKILL);
}

/* Each launch writes to each page of 64 MiB. */
static void sweep(int launches) {
    enum { SIZE = 64 << 20 };
    char *bytes = memset(omp_target_alloc(SIZE, 0), 1, SIZE);
    for (int launch = 0; launch < launches; launch++) {
#pragma omp target is_device_ptr(bytes)
        for (long i = 0; i < SIZE; i += 4096)
            bytes[i] = 1;
    }
}

int main(int argc, char **argv) {
    steady();
    if (!strcmp(argv[1], "rare"))
        rare();
    else if (!strcmp(argv[1], "killed"))
        killed();
    else
        sweep(atoi(argv[1]));
}
