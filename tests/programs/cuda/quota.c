/* A preloaded library that shares a GPU out, as HAMi does. It has a `dlsym` of its own, and reaches the driver through the C library's. */
#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

static size_t allocated, launches;

static void *libc_dlsym(void *library, const char *name) {
    void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
    if (!real)
        real = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
    return real(library, name);
}

#define REAL(name) ((__typeof__(&name))libc_dlsym(dlopen("libcuda.so.1", RTLD_NOW), #name))

static CUresult allocate(CUdeviceptr *addr, size_t len) {
    allocated += len;
    return REAL(cuMemAlloc_v2)(addr, len);
}

static CUresult launch(CUfunction f, unsigned a, unsigned b, unsigned c, unsigned x, unsigned y, unsigned z, unsigned shared,
                       CUstream stream, void **args, void **extra) {
    launches++;
    return REAL(cuLaunchKernel)(f, a, b, c, x, y, z, shared, stream, args, extra);
}

__typeof__(allocate) cuMemAlloc_v2 __attribute__((alias("allocate")));
__typeof__(launch) cuLaunchKernel __attribute__((alias("launch")));

void *dlsym(void *library, const char *name) {
    if (library != RTLD_NEXT && !strcmp(name, "cuMemAlloc_v2"))
        return allocate;
    if (library != RTLD_NEXT && !strcmp(name, "cuLaunchKernel"))
        return launch;
    return libc_dlsym(library, name);
}

__attribute__((destructor)) static void report(void) {
    if (allocated)
        printf("charged for %zu bytes and %zu launches\n", allocated, launches);
}
