/* OpenMP's kernels and a CUDA kernel take turns on OpenMP's memory. The argument is the image of ../cuda/kernels.c. */
#include <dlfcn.h>
#include <stdio.h>

#define DRIVER(name, ...) ((int (*)(__VA_ARGS__))dlsym(dlopen("libcuda.so", RTLD_NOW), #name))

int main(int count, char **args) {
    int values[4] = {2}, *x = values, one = 1;
    void *context, *module, *add;
#pragma omp target data map(x[0:4])
    for (int round = 0; round < 2; round++) {
#pragma omp target
        x[0] += 2;
        DRIVER(cuDevicePrimaryCtxRetain, void **, int)(&context, 0);
        DRIVER(cuCtxSetCurrent, void *)(context);
        DRIVER(cuModuleLoad, void **, char *)(&module, args[1]);
        DRIVER(cuModuleGetFunction, void **, void *, char *)(&add, module, "add");
#pragma omp target data use_device_ptr(x)
        DRIVER(cuLaunchKernel, void *, int, int, int, int, int, int, int, void *, void **, void *)
        (add, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&x, &one}, NULL);
        DRIVER(cuCtxSynchronize, void)();
    }
    printf("%d\n", values[0]);
}
