/* A library with a kernel that is opened after the first launch, and closed before the last. */
#include <dlfcn.h>
#include <stdio.h>

static void add_last_to_first(int *values) {
#pragma omp target map(values[:3])
    values[0] += values[2];
}

int main(void) {
    int values[3] = {1, 2, 3};
    add_last_to_first(values);

    void *library = dlopen("libkernels.so", RTLD_NOW);
    if (!library) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    void (*scale)(int *, int, int) = dlsym(library, "scale_in_library");
    scale(values, 3, 10);
    dlclose(library);

    add_last_to_first(values);
    printf("%d %d %d\n", values[0], values[1], values[2]);
}
