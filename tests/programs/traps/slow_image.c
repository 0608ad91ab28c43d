/* If HANG is set, its device image names its own file and never finishes loading. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#pragma omp declare target
__attribute__((constructor)) void on_load(void) {
    Dl_info image;
    if (getenv("HANG") && dladdr("a string of this image", &image) && strstr(image.dli_fname, "tmpfile")) {
        dprintf(STDERR_FILENO, "hanging in %s\n", image.dli_fname);
        for (;;)
            pause();
    }
}
#pragma omp end declare target

int main(void) {
    int value = 1;
#pragma omp target map(value)
    value += 1;
    printf("%d\n", value);
}
