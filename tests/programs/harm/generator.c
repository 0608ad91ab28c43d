/* Gives each library among its arguments the same name in turn, and opens, calls and closes it. It has no OpenMP of its own. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    static double u[256];
    printf("a runtime: %s\n", dlsym(RTLD_DEFAULT, "omp_target_alloc") ? "yes" : "no");
    for (int i = 1; i < argc; i++) {
        if (symlink(argv[i], "operator.so"))
            return 1;
        void *library = dlopen("./operator.so", RTLD_NOW);
        ((void (*)(double *, int))dlsym(library, "apply"))(u, 256);
        dlclose(library);
        printf("%g, %s\n", u[7], dlopen("./operator.so", RTLD_NOW | RTLD_NOLOAD) ? "still loaded" : "gone");
        unlink("operator.so");
    }
}
