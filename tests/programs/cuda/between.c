/* Adds 1 to eight numbers twice, with `saxpy` of kernels.c: `between IMAGE DEED`. DEED is what the host does in between. */
#include <cuda.h>
#include <stdlib.h>
#include <string.h>

#define CU(call) \
    if (call) \
    exit(9)
#define IS(name) !strcmp(argv[2], name)
#define ARGS(to) ((void *[]){&(float){1}, &ones, &to, &(int){8}})
#define ONE 0x3f800000

static CUfunction kernel;
static CUdeviceptr ones;

static CUresult add(CUdeviceptr to, CUstream stream) {
    return cuLaunchKernel(kernel, 1, 1, 1, 8, 1, 1, 0, stream, ARGS(to), NULL);
}

int main(int argc, char **argv) {
    float values[8];
    CUcontext context;
    CUmodule module;
    CUdeviceptr x, y;
    CU(cuInit(0));
    CU(cuDevicePrimaryCtxRetain(&context, 0));
    CU(cuCtxSetCurrent(context));
    CU(cuModuleLoad(&module, argv[1]));
    CU(cuModuleGetFunction(&kernel, module, "_Z5saxpyfPKfPfi"));
    CU(IS("managed") ? cuMemAllocManaged(&x, sizeof values, CU_MEM_ATTACH_GLOBAL) : cuMemAlloc(&x, sizeof values));
    CU(cuMemAlloc(&y, sizeof values));
    CU(cuMemAlloc(&ones, sizeof values));
    CU(cuMemsetD32Async(ones, ONE, 8, NULL));
    CU(cuMemsetD32Async(x, 0, 8, NULL));
    CU(cuMemsetD32Async(y, 0, 8, NULL));
    CU(add(x, NULL));
    CU(cuCtxSynchronize());

    /* The first three store the value that is there, so no snapshot shows them. */
    if (IS("upload"))
        CU(cuMemcpyHtoD(x, (float[]){1, 1}, 8));
    if (IS("fill"))
        CU(cuMemsetD32Async(x, ONE, 3, NULL));
    if (IS("rows"))
        CU(cuMemsetD2D32Async(x, 8, ONE, 1, 2, NULL));
    if (IS("copy"))
        CU(cuMemcpyDtoDAsync(y, x, 12, NULL));
    if (IS("read") || IS("refused"))
        CU(cuMemcpyDtoH(values, x, 4));
    if (IS("refused")) {
        /* So large a cluster needs an attribute that the kernel lacks. */
        CUlaunchAttribute cluster = {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value.clusterDim = {16, 1, 1}};
        CU(!cuLaunchKernelEx(&(CUlaunchConfig){16, 1, 1, 8, 1, 1, 0, NULL, &cluster, 1}, kernel, ARGS(x), NULL));
    }
    if (IS("managed"))
        *(float *)x = 50;
    if (IS("graph")) {
        CUstream stream;
        CUgraph graph;
        CUgraphExec executable;
        CU(cuStreamCreate(&stream, 0));
        CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        CU(add(x, stream));
        CU(cuStreamEndCapture(stream, &graph));
        CU(cuGraphInstantiate(&executable, graph, 0));
        CU(cuGraphLaunch(executable, stream));
    }

    CU(add(x, NULL));
    CU(cuCtxSynchronize());
}
