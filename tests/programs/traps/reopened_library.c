/* A library with a kernel that is opened, closed and opened again, on which LLVM 19 aborts. */
#include <dlfcn.h>
#include <stdio.h>

int main(void) {
    int values[3] = {1, 2, 3};

    for (int round = 0; round < 2; round++) {
#pragma omp target map(values)
        values[0] += values[2];

        void *library = dlopen("libkernels.so", RTLD_NOW);
        if (!library) {
            fprintf(stderr, "%s\n", dlerror());
            return 1;
        }
        void (*scale)(int *, int, int) = dlsym(library, "scale_in_library");
        scale(values, 3, 10);
        dlclose(library);
        printf("%d %d %d\n", values[0], values[1], values[2]);
    }
}
