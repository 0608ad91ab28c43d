/* What a program can tell of `dlsym`. With an argument, it opens that library with RTLD_DEEPBIND, and runs its `main`. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

int puts(const char *text) { return ((int (*)(const char *))dlsym(RTLD_NEXT, "puts"))(text); }

static void report(void *library, const char *name) {
    void *found = dlsym(library, name);
    printf("%s: %s, %s", name, found ? "found" : "missing", dlerror() ? "an error" : "no error");
    puts("");
}

int main(int count, char **args) {
    if (count > 1)
        return ((int (*)(int, char **))dlsym(dlopen(args[1], RTLD_NOW | RTLD_DEEPBIND), "main"))(count - 1, args + 1);
    report(RTLD_DEFAULT, "cuInit");
    report(RTLD_NEXT, "cuLaunchKernel");
    report(dlopen(NULL, RTLD_NOW), "cuLaunchKernel");
    report(dlopen("libm.so.6", RTLD_NOW), "cuMemAlloc_v2");
    report(RTLD_DEFAULT, "cuserid");
    dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    report(RTLD_DEFAULT, "cuInit");
    report(dlopen(NULL, RTLD_NOW), "cuInit");
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL);
    report(RTLD_DEFAULT, "cuInit");
    report(driver, "cuLaunchKernel");
    report(driver, "cuLaunchGrid");
    report(RTLD_DEFAULT, "cuLaunchGrid");
}
