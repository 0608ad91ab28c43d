/* Sums rows of bfloat16 with the kernel of halves_kernel.c: `halves IMAGE SYMBOL`. It prints the last sum's bits. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

#define ROWS 256
#define CU(call) \
    if (call) \
    exit(9)

int main(int argc, char **argv) {
    unsigned short terms[3 * ROWS], sums[ROWS] = {0}, scale = 0x3f00;
    for (int i = 0; i < 3 * ROWS; i++)
        terms[i] = 0x3f80 + i * 37 % 256;

    CUcontext context;
    CUmodule module;
    CUfunction kernel;
    CUdeviceptr from, to;
    CU(cuInit(0));
    CU(cuDevicePrimaryCtxRetain(&context, 0));
    CU(cuCtxSetCurrent(context));
    CU(cuModuleLoad(&module, argv[1]));
    CU(cuModuleGetFunction(&kernel, module, argv[2]));
    CU(cuMemAlloc(&from, sizeof terms));
    CU(cuMemAlloc(&to, sizeof sums));
    CU(cuMemcpyHtoD(from, terms, sizeof terms));
    CU(cuMemcpyHtoD(to, sums, sizeof sums));
    CU(cuLaunchKernel(kernel, ROWS / 64, 1, 1, 64, 1, 1, 0, NULL, (void *[]){&from, &to, &scale}, NULL));
    CU(cuMemcpyDtoH(sums, to, sizeof sums));
    printf("%x\n", sums[ROWS - 1]);
}
