/* Preloaded, this names each file that is flushed. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int fsync(int descriptor) {
    char link[64], path[4096] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (readlink(link, path, sizeof path - 1) > 0)
        fprintf(stderr, "fsync %s\n", strrchr(path, '/'));
    return 0;
}
