/* Opens a library whose calls of the runtime no preloaded library sees. It can be built without OpenMP too. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
    int value = 1;
#pragma omp target map(value)
    value += 1;
    void *library = dlopen(argc > 1 ? argv[1] : "libkernels.so", RTLD_NOW | RTLD_DEEPBIND);
    void (*scale)(int *, int, int) = dlsym(library, "scale_in_library");
    scale(&value, 1, 3);
    printf("%d\n", value);
}
