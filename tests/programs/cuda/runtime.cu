/* Kernels as programs for CUDA's runtime have them. Each changes memory, and only the last is in a graph.
 * With an argument, all of it runs again after a reset. That runtime needs a real driver. */
#include <cooperative_groups.h>
#include <cstdio>
#include <new>
#include <numeric>
#include <vector>

namespace groups = cooperative_groups;

#ifndef OFFSET
#define OFFSET 1
#endif

struct Tile { double *cells; short width; char label[13]; };
struct Link { const Link *next; int weight; };
struct Cost { __device__ virtual int of(int n) const { return n; } };
struct Squared : Cost { __device__ int of(int n) const override { return n * n; } };

__constant__ double stencil[3];
__device__ int bins[16];
__device__ int *current_bin;
static __device__ int generation = 2;
__managed__ int shared_with_host = 4;

__global__ void triad(double *a, const double *b, double scale, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) a[i] += scale * b[i] + OFFSET;
}
static __global__ void file_local(double *a) { a[threadIdx.x] *= 3; }
namespace { __global__ void unnamed(double *a) { a[threadIdx.x] -= 5; } }
template <class Body> __global__ void each(Body body) { body(threadIdx.x); }
__global__ void on_tile(bool negate, Tile tile) { tile.cells[threadIdx.x % tile.width] += negate ? -tile.label[0] : 1; }
__global__ void chain(Link *links) { links[0] = {links + 1, 6}; links[1] = {nullptr, 7}; }
__global__ void weigh(const Link *link, int *sum) { for (; link; link = link->next) *sum += link->weight; }
__global__ void smooth(double *a) { a[threadIdx.x] += stencil[threadIdx.x % 3]; }
__global__ void pick_bin(int index) { current_bin = bins + index; }
__global__ void count(int *sum) { static int calls; *sum += ++*current_bin + ++generation + ++calls + ++shared_with_host; }
__global__ void create(void *place) { new (place) Squared; }
__global__ void charge(const Cost *cost, int *sum) { *sum += cost->of(9); }
__global__ void roomy(double *a) {
    extern __shared__ double room[];
    room[10000 + threadIdx.x] = a[threadIdx.x];
    __syncthreads();
    a[threadIdx.x] = room[10031 - threadIdx.x] + 1;
}
__global__ void together(double *a) { a[blockIdx.x] += 1; groups::this_grid().sync(); if (!blockIdx.x) a[50] = a[2]; }
__global__ void in_cluster(double *a) {
#if __CUDA_ARCH__ >= 900
    a[blockIdx.x] += groups::this_cluster().num_blocks();
#endif
}
__global__ void from_pool(double *a) { a[threadIdx.x] = threadIdx.x + 1; }
__global__ void from_managed(double *a) { a[threadIdx.x] += 2; }
__global__ void from_pinned(double *a, const double *b) { a[threadIdx.x] += b[threadIdx.x]; }
__global__ void speak(int *sum) { printf("on the device: %d\n", ++*sum); }
__global__ void graphed(double *a) { a[threadIdx.x] += 8; }

template <class T> T *on_device(size_t count) {
    T *memory;
    cudaMalloc(&memory, count * sizeof(T));
    cudaMemset(memory, 0, count * sizeof(T));
    return memory;
}

static cudaError_t run() {
    const int n = 1 << 15;
    std::vector<double> values(n);
    std::iota(values.begin(), values.end(), 1);
    double *a = on_device<double>(n), *b = on_device<double>(n), *other;
    cudaMemcpy(b, values.data(), n * sizeof(double), cudaMemcpyDefault);
    int *sum = on_device<int>(1);
    Link *links = on_device<Link>(2);
    Squared *cost = on_device<Squared>(1);

    triad<<<n / 128, 128>>>(a, b, 0.5, n);
    file_local<<<1, 32>>>(a);
    unnamed<<<1, 32>>>(a);
    each<<<1, 32>>>([=] __device__(int i) { a[i] += b[i]; });
    on_tile<<<1, 16>>>(true, Tile{a, 16, "tile"});
    chain<<<1, 1>>>(links);
    weigh<<<1, 1>>>(links, sum);
    cudaMemcpyToSymbol(stencil, values.data(), sizeof stencil);
    smooth<<<1, 32>>>(a);
    pick_bin<<<1, 1>>>(5);
    count<<<1, 1>>>(sum);
    count<<<1, 1>>>(sum);
    create<<<1, 1>>>(cost);
    charge<<<1, 1>>>(cost, sum);
    cudaFuncSetAttribute(roomy, cudaFuncAttributeMaxDynamicSharedMemorySize, 90000);
    roomy<<<1, 32, 90000>>>(a);
    void *args[] = {&a};
    cudaLaunchCooperativeKernel((void *)together, 4, 1, args);

    int major;
    cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0);
    cudaLaunchAttribute pairs{cudaLaunchAttributeClusterDimension};
    pairs.val.clusterDim = {2, 1, 1};
    cudaLaunchConfig_t config{4, 1, 0, nullptr, &pairs, 1};
    if (major >= 9) cudaLaunchKernelEx(&config, in_cluster, a);

    cudaStream_t stream;
    cudaStreamCreate(&stream);
    cudaMallocAsync(&other, 256, stream);
    from_pool<<<1, 32, 0, stream>>>(other);
    cudaFreeAsync(other, stream);
    cudaMallocManaged(&other, 256);
    std::iota(other, other + 32, 0);
    from_managed<<<1, 32>>>(other);
    cudaMallocHost(&other, 256);
    std::iota(other, other + 32, 1);
    from_pinned<<<1, 32>>>(a, other);
    speak<<<1, 1>>>(sum);

    cudaGraph_t graph;
    cudaGraphExec_t instance;
    cudaDeviceSynchronize();
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    graphed<<<1, 32, 0, stream>>>(a);
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiate(&instance, graph);
    cudaGraphLaunch(instance, stream);

    cudaMemcpy(values.data(), a, n * sizeof(double), cudaMemcpyDefault);
    printf("%.17g\n", std::accumulate(values.begin(), values.end(), 0.0));
    return cudaGetLastError();
}

int main(int words, char **) {
    const int node_is_unfit = 77;
    int devices;
    cudaError_t error = cudaGetDeviceCount(&devices);
    bool has_gpu = !error;
    if (!error) error = run();
    if (!error && words > 1) error = cudaDeviceReset();
    if (!error && words > 1) error = run();
    if (!error) return 0;
    fprintf(stderr, "%s\n", cudaGetErrorString(error));
    return has_gpu && error != cudaErrorUnsupportedPtxVersion ? 1 : node_is_unfit;
}
