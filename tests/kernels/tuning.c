/* Kernels whose time and result depend on their grids. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "offload_rr.h"

/* Leaves a byte in the file that the variable names, for each time that the caller gets here. */
static void tally(const char *variable) {
    int file = getenv(variable) ? open(getenv(variable), O_WRONLY | O_APPEND | O_CREAT, 0600) : -1;
    if (file >= 0 && write(file, ".", 1) == 1)
        close(file);
}

/* It sleeps for 2 ms for each team, and 2 teams of 4 threads cover the 8 values. With 3 teams it
   crashes, and with 5 it hangs. */
void cover(uint32_t *values, const orr_thread *t) {
    if (t->teams.x == 3) {
        tally("CRASHES");
        abort();
    }
    if (t->teams.x == 5)
        pause();
    if (t->thread.x == 0)
        usleep(2000);
    if (orr_index(t) == 0)
        tally(t->teams.x == 2 ? "RUNS_WITH_2_TEAMS" : "OTHER_RUNS");
    if (orr_index(t) < 8)
        values[orr_index(t)] += 1;
}
