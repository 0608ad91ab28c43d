/* Has the same region as the library that it opens, under the same symbol, and launches both. */
#include "../library.c"
#include <dlfcn.h>
#include <stdio.h>

int main(void) {
    int value = 1;
    scale_in_library(&value, 1, 2);
    void (*theirs)(int *, int, int) = dlsym(dlopen("libkernels.so", RTLD_NOW), "scale_in_library");
    theirs(&value, 1, 3);
    printf("%d\n", value);
}
