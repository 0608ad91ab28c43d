/* A program that uses CUDA's driver API: `client IMAGE SCENE`. It prints a sum of all its results.
 * It finds the driver's functions in the way that LINKED, BY_DLSYM or BY_ADDRESS says, the last with its version. */
#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define TEXT(symbol) #symbol
#define SYMBOL(name) TEXT(name)

#ifdef LINKED
#define FIND(name, plain) (name)
#else
static void *driver(void) { return dlopen("libcuda.so.1", RTLD_NOW); }
#ifdef BY_DLSYM
#define FIND(name, plain) ((__typeof__(&name))dlsym(driver(), SYMBOL(name)))
#else
/* As CUDA's runtime does it: the first function is asked for an empty name, and then for itself.
 * Those for the primary context are asked for at their first version. */
static void *by_address(const char *plain) {
    typedef CUresult (*finder)(const char *, void **, int, cuuint64_t, void *);
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
    cuuint64_t flags = CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
#else
    cuuint64_t flags = 0;
#endif
    void *find = dlsym(driver(), "cuGetProcAddress_v2"), *found;
    ((finder)find)("", &found, 0, 0, NULL);
    ((finder)find)("cuGetProcAddress", &find, BY_ADDRESS, 0, NULL);
    ((finder)find)(plain, &found, strstr(plain, "PrimaryCtxRe") ? 7000 : BY_ADDRESS, flags, NULL);
    return found;
}
#define FIND(name, plain) ((__typeof__(&name))by_address(plain))
#endif
#endif

#define TRY(name, ...) FIND(name, #name)(__VA_ARGS__)
#define CU(name, ...) check(#name, FIND(name, #name)(__VA_ARGS__))
#define ARGS(...) ((void *[]){__VA_ARGS__})

static void check(const char *call, CUresult status) {
    if (status) {
        fprintf(stderr, "%s gave %d\n", call, status);
        exit(9);
    }
}

static CUcontext context;
static CUmodule module;
static const char *path;
static CUdeviceptr x;
static long total;

static void *read_file(const char *name) {
    FILE *file = fopen(name, "rb");
    char *bytes = calloc(1, 1 << 20);
    return fread(bytes, 1, 1 << 20, file) && !fclose(file) ? bytes : NULL;
}

static CUfunction function(const char *name) {
    CUfunction found;
    CU(cuModuleGetFunction, &found, module, name);
    return found;
}

static void launch_on(CUstream stream, CUfunction kernel, int teams, int threads, void **args) {
    CU(cuLaunchKernel, kernel, teams, 1, 1, threads, 1, 1, 0, stream, args, NULL);
}

static void launch(const char *name, void **args) { launch_on(NULL, function(name), 1, 1, args); }

static void add(CUdeviceptr to, int count) { launch_on(NULL, function("add"), (count + 63) / 64, 64, ARGS(&to, &count)); }

static void tally(CUdeviceptr from) {
    int value;
    CU(cuCtxSynchronize);
    CU(cuMemcpyDtoH, &value, from, sizeof value);
    total = total * 31 + value;
}

static CUdeviceptr filled(CUdeviceptr memory, size_t size) {
    int *values = calloc(1, size);
    for (size_t i = 0; i < size / 4; i++)
        values[i] = i % 97;
    CU(cuMemcpyHtoD, memory, values, size);
    CU(cuCtxSynchronize);
    free(values);
    return memory;
}

static CUdeviceptr allocate(size_t size) {
    CUdeviceptr memory;
    CU(cuMemAlloc, &memory, size);
    return filled(memory, size);
}

static CUresult try_with(CUlaunchAttribute attribute, const char *name, int teams) {
    CUlaunchAttribute all[] = {{.id = CU_LAUNCH_ATTRIBUTE_PRIORITY}, attribute};
    CUlaunchConfig config = {teams, 1, 1, 64, 1, 1, 0, NULL, all, 2};
    return TRY(cuLaunchKernelEx, &config, function(name), ARGS(&x), NULL);
}

static CUlaunchAttribute cluster(int teams) {
    return (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value.clusterDim = {teams, 1, 1}};
}

static void one(void) { add(x, 1024); }

static void launches(void) {
    CUdeviceptr y = allocate(4096);
    float factor = 2, ones[4] = {1, 2, 3, 4};
    int count = 4;
    CU(cuMemcpyHtoD, y, ones, sizeof ones);
    CU(cuCtxSynchronize);
    launch_on(NULL, function("_Z5saxpyfPKfPfi"), 2, 32, ARGS(&factor, &y, &x, &count));

    struct { CUdeviceptr data; long length; double scale; char tag[16]; } view = {y, 4, 1.5, "tag"};
    launch_on(NULL, function("by_value"), 1, 8, ARGS(&(char){-3}, &view));

    struct { CUdeviceptr data; int count; } packed = {x, 5};
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &(size_t){12}, CU_LAUNCH_PARAM_END};
    CU(cuLaunchKernel, function("add"), 1, 1, 1, 8, 1, 1, 0, NULL, NULL, extra);
    tally(x), tally(y);

    CU(cuLaunchCooperativeKernel, function("describe"), 4, 1, 1, 64, 1, 1, 0, NULL, ARGS(&x));
    check("a cluster", try_with(cluster(2), "describe", 4));
    CU(cuFuncSetAttribute, function("describe"), CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
    CU(cuCtxSetLimit, CU_LIMIT_STACK_SIZE, 8192);
    check("a large cluster", try_with(cluster(16), "describe", 32));
    CU(cuFuncSetAttribute, function("share"), CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 90000);
    CU(cuLaunchKernel, function("share"), 1, 1, 1, 1, 1, 1, 90000, NULL, ARGS(&x), NULL);
}

/* With SPARE set, the allocations have other numbers. */
static void numbered(void) {
    if (getenv("SPARE"))
        allocate(4096);
    CUdeviceptr y = allocate(4096);
    add(y, 8);
}

static void images(void) {
    CUlibrary library;
    CUkernel kernel;
    CUfunction found;
    int count = 3;
    struct { int magic, version; void *image, *rest; } wrapper = {0x466243b1, 1, read_file(path)};
    CU(cuLibraryLoadData, &library, &wrapper, NULL, NULL, 0, NULL, NULL, 0);
    memset(wrapper.image, 0, 1 << 20);
    CU(cuLibraryGetKernel, &kernel, library, "add");
    launch_on(NULL, (CUfunction)kernel, 1, 4, ARGS(&x, &count));
    CU(cuKernelGetFunction, &found, kernel);
    launch_on(NULL, found, 1, 4, ARGS(&x, &count));
    CU(cuCtxSynchronize);
    CU(cuLibraryUnload, library);

    CU(cuLibraryLoadFromFile, &library, path, NULL, NULL, 0, NULL, NULL, 0);
    CU(cuLibraryGetModule, &module, library);
    add(x, 2);
    CU(cuModuleLoadFatBinary, &module, read_file(path));
    add(x, 2);
    CU(cuModuleLoadDataEx, &module, read_file(path), 0, NULL, NULL);
    CUfunction by_name[2];
    CU(cuModuleEnumerateFunctions, by_name, 2, module);
    launch_on(NULL, by_name[1], 1, 4, ARGS(&x, &count));
}

static void memory(void) {
    CUdeviceptr pitched, ordered, pooled, mapped, managed, variable;
    CUmemoryPool pool;
    size_t pitch, page = 2 << 20;
    CU(cuMemAllocPitch, &pitched, &pitch, 100, 3, 4);
    add(filled(pitched, 3 * pitch) + 2 * pitch, 25);

    CU(cuMemAllocAsync, &ordered, 4096, NULL);
    add(filled(ordered, 4096), 1), tally(ordered);
    CU(cuMemFreeAsync, ordered, NULL);
    CU(cuDeviceGetDefaultMemPool, &pool, 0);
    CU(cuMemAllocFromPoolAsync, &pooled, 8192, pool, NULL);
    add(filled(pooled, 8192), 2);

    /* Of four pages, two can be used, one has no access, and one no memory. */
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CU(cuMemAddressReserve, &mapped, 4 * page, 0, 0, 0);
    for (int i = 0; i < 3; i++) {
        CUmemGenericAllocationHandle handle;
        CU(cuMemCreate, &handle, page, &properties, 0);
        CU(cuMemMap, mapped + i * page, page, 0, handle, 0);
        if (i < 2)
            CU(cuMemSetAccess, mapped + i * page, page, &access, 1);
    }
    add(mapped + page - 64, 32), tally(mapped + page);
    CU(cuMemUnmap, mapped + page, page);

    CU(cuMemAllocManaged, &managed, 4096, CU_MEM_ATTACH_GLOBAL);
    *(int *)managed = 40;
    add(managed, 1);

    static int registered[1024] = {11};
    int *pinned;
    CU(cuMemHostAlloc, (void **)&pinned, 4096, CU_MEMHOSTALLOC_DEVICEMAP);
    CU(cuMemHostRegister, registered, sizeof registered, 0);
    *pinned = 5;
    CU(cuMemcpyHtoD, pitched, &pinned, sizeof pinned);
    CU(cuCtxSynchronize);
    launch("gather", ARGS(&pitched, &x));
    add((CUdeviceptr)registered, 1);

    launch("choose", ARGS(&(int){3}));
    launch("follow", ARGS(&x));

    /* Another module's variable. */
    CUmodule other;
    CU(cuModuleLoad, &other, path);
    CU(cuModuleGetGlobal, &variable, NULL, other, "table");
    add(variable, 8);
    tally(pooled), tally(managed), tally(variable);
    total += registered[0];
}

static CUdeviceptr unwritten(size_t size) {
    CUdeviceptr memory;
    CU(cuMemAlloc, &memory, size);
    return memory;
}

/* The simulator's new memory starts with this much garbage, and goes on with zeros. */
enum { GARBAGE = 1 << 16 };

/* Its first GARBAGE bytes are copied, and the rest are undefined. */
static CUdeviceptr half_written(void) { return filled(unwritten(2 * GARBAGE), GARBAGE); }

/* The ways in which memory gets written. The simulator lacks some of the symbols that a linked client would need. */
static void origins(void) {
#ifndef LINKED
    void *pinned;
    CUdeviceptr pieces = half_written(), duplicate = half_written();
    unwritten(4096);
    CU(cuMemAllocHost, &pinned, 4096);
    CU(cuMemsetD32Async, pieces + 70000, 0, 5, NULL);
    CU(cuMemsetD2D16Async, pieces + 80000, 100, 0, 4, 2, NULL);
    CU(cuMemcpyDtoDAsync, duplicate + GARBAGE - 10, pieces + 69980, 50, NULL);
    one(), one();

    /* A launch that is not recorded, and a graph. */
    half_written();
    launch("choose", ARGS(&(int){1}));
    one();

    CUstream captured;
    CUgraph graph;
    CUgraphExec ready;
    CU(cuStreamCreate, &captured, CU_STREAM_NON_BLOCKING);
    CU(cuStreamBeginCapture, captured, CU_STREAM_CAPTURE_MODE_GLOBAL);
    launch_on(captured, function("describe"), 1, 1, ARGS(&x));
    CU(cuStreamEndCapture, captured, &graph);
    CU(cuGraphInstantiateWithFlags, &ready, graph, 0);
    half_written();
    CU(cuGraphLaunch, ready, captured);
    one();
#endif
}

static void reset(void) {
    allocate(1 << 20);
    CU(cuDevicePrimaryCtxReset, 0);
    CU(cuModuleLoad, &module, path);
    add(x = allocate(4096), 1);
}

/* Launches that are not recorded are timed, by events that the reset destroys. */
static void timed_reset(void) {
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < 4; i++)
            one();
        CU(cuDevicePrimaryCtxReset, 0);
        CU(cuModuleLoad, &module, path);
        x = allocate(4096);
    }
}

/* No header has this function. */
__attribute__((weak)) CUresult cuLaunchAnew(CUfunction, CUstream, void **);

static void find_anew(void) {
    total = FIND(cuLaunchAnew, "cuLaunchAnew") != NULL;
    one();
}

static void call_anew(void) {
    CU(cuLaunchAnew, function("add"), NULL, ARGS(&x, &(int){1}));
    one();
}

/* Each grid is a configuration of its own. */
static void grids(void) {
    for (int teams = 1; teams <= 300; teams++)
        launch_on(NULL, function("add"), teams, 1, ARGS(&x, &(int){1}));
}

static void *read_beside(const char *extension) {
    char name[4096];
    snprintf(name, sizeof name, "%s.%s", path, extension);
    return read_file(name);
}

/* IMAGE.whole was linked from IMAGE.first and IMAGE.second, as by `nvcc -rdc=true`. */
static void linked(void) {
    void *whole = read_beside("whole"), *parts[] = {read_beside("first"), read_beside("second"), NULL};
    struct { int magic, version; void *image, **parts; } wrapper = {0x466243b1, 2, whole, parts};
    CUlibrary library;
    CU(cuLibraryLoadData, &library, &wrapper, NULL, NULL, 0, NULL, NULL, 0);
    CU(cuLibraryGetModule, &module, library);
    launch("caller", ARGS(&x));
}

/* The host has more pinned memory than the GPU has memory. */
static void pinned(void) {
    int *small, *large;
    CU(cuMemAllocHost, (void **)&large, 32 << 20);
    CU(cuMemAllocHost, (void **)&small, 4096);
    *small = 5;
    add((CUdeviceptr)small, 1);
    add((CUdeviceptr)small, 2);
}

/* No two chunks are alike, and the host has nothing to do with them. */
static CUdeviceptr stamped(size_t size) {
    CUdeviceptr memory;
    CU(cuMemAlloc, &memory, size);
    launch("stamp", ARGS(&memory, &size));
    return memory;
}

static void large(void) {
    CUdeviceptr memory = stamped(1 << 30);
    add(memory, 1), add(memory + (1 << 29), 1);
    CU(cuDevicePrimaryCtxReset, 0);
    CU(cuModuleLoad, &module, path);
    add(x = stamped(8 << 20), 1);
}

/* Before each launch, a caching allocator takes more: by a new allocation, or by a page more of its one segment. */
static void growing(void) {
    CU(cuMemAllocHost, &(void *){0}, 4096);
    CUdeviceptr memory = stamped(64 << 20);
    for (int i = 0; i < 8; i++)
        add(memory, 1), allocate(2 << 20);
}

static void expanding(void) {
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUdeviceptr segment;
    CU(cuMemAddressReserve, &segment, 256 << 20, 0, 0, 0);
    for (size_t i = 0, used = 0, size = 64 << 20; i < 8; i++, used += size, size = 20 << 20) {
        CUmemGenericAllocationHandle handle;
        CUdeviceptr end = segment + used;
        CU(cuMemCreate, &handle, size, &properties, 0);
        CU(cuMemMap, end, size, 0, handle, 0);
        CU(cuMemSetAccess, end, size, &access, 1);
        launch("stamp", ARGS(&end, &size));
        add(end + size - 4, 1);
    }
}

static void graph(void) {
    CUstream captured, other;
    CUgraph graph;
    CUgraphExec ready;
    CU(cuStreamCreate, &captured, CU_STREAM_NON_BLOCKING);
    CU(cuStreamCreate, &other, CU_STREAM_NON_BLOCKING);
    CUdeviceptr y = allocate(4096);
    CU(cuStreamBeginCapture, captured, CU_STREAM_CAPTURE_MODE_GLOBAL);
    launch_on(captured, function("describe"), 1, 1, ARGS(&x));
    launch_on(other, function("choose"), 1, 1, ARGS(&(int){1}));
    CU(cuStreamEndCapture, captured, &graph);
    CU(cuGraphInstantiateWithFlags, &ready, graph, 0);
    CU(cuGraphLaunch, ready, captured);
    CU(cuGraphLaunch, ready, captured);
    add(y, 1);
}

static void unknown_attribute(void) {
    check("an attribute", try_with((CUlaunchAttribute){.id = 77}, "describe", 1));
    one();
}

static void refused(void) {
    total = try_with(cluster(16), "describe", 16);
    CU(cuFuncSetAttribute, function("describe"), CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
    check("a large cluster", try_with(cluster(16), "describe", 16));
}

static void tensor_map(void) {
    CUtensorMap map;
    CU(cuTensorMapEncodeTiled, &map, 0, 1, (void *)x, NULL, NULL, NULL, NULL, 0, 0, 0, 0);
    CU(cuMemAllocHost, &(void *){0}, 4096);
    launch("through_map", ARGS(&(int){5}, &map));
    CU(cuTensorMapReplaceAddress, &map, (void *)allocate(4096));
    /* As CUTLASS does. */
    map.opaque[1] ^= 1 << 21;
    launch("through_map", ARGS(&(int){5}, &map));
    /* This structure starts with the same pointer as the first map. */
    launch("no_map", ARGS(&(CUtensorMap){{x, 7}}));
}

static void texture(void) {
    CUtexObject object;
    CU(cuTexObjectCreate, &object, NULL, NULL, NULL);
    launch("sample", ARGS(&object, &x));
    one();
}

static void foreign(void) {
    CUdeviceptr theirs;
    CU(cuIpcOpenMemHandle, &theirs, (CUipcMemHandle){0}, 0);
    add(theirs, 1);
}

static void peer(void) {
    volatile int *flags;
    CUdeviceptr y = allocate(4096);
    CU(cuMemAllocHost, (void **)&flags, 8);
    flags[0] = flags[1] = 0;
    launch("meet", ARGS(&flags, &x));
    launch("choose", ARGS(&(int){1}));
    flags[1] = 1;
    tally(x);
    /* The wait that was given up has to notice. */
    usleep(300000);
    add(y, 1);
}

static volatile int *meeting;

static CUstream new_stream(void) {
    CUstream stream;
    CU(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    return stream;
}

static void prepare_meeting(void) {
    CU(cuMemAllocHost, (void **)&meeting, 8);
    meeting[0] = meeting[1] = 0;
}

/* Returns once a kernel is running that waits for `meeting[1]`. */
static void start_meeting(void) {
    CUstream stream = new_stream();
    launch_on(stream, function("meet"), 1, 1, ARGS(&meeting, &x));
#ifndef LINKED
    while (!meeting[0])
        TRY(cuStreamQuery, stream);
#endif
}

/* Ends the meeting, and gives a wait that was given up the time to notice. */
static void go_on_after_meeting(void) {
    meeting[1] = 1;
    tally(x);
    usleep(300000);
    add(x, 1);
}

static void *fill_and_answer(void *unused) {
    CU(cuCtxSetCurrent, context);
    while (!meeting[0])
        usleep(1000);
#ifndef LINKED
    CU(cuMemsetD8Async, x + 64, 1, 1, new_stream());
#endif
    meeting[1] = 1;
    return NULL;
}

static void other_thread(void) {
    pthread_t thread;
    prepare_meeting();
    pthread_create(&thread, NULL, fill_and_answer, NULL);
    start_meeting();
    pthread_join(thread, NULL);
    go_on_after_meeting();
}

static void other_stream(void) {
    prepare_meeting();
    start_meeting();
    launch_on(new_stream(), function("choose"), 1, 1, ARGS(&(int){1}));
    go_on_after_meeting();
}

/* Each launches a kernel of half a second, and at once gives work to a stream that runs beside it, or that does not. */
static void after_nap(CUstream first, int waits, CUstream second) {
    launch_on(first, function("nap"), 1, 1, ARGS(&x));
    if (waits)
        CU(cuCtxSynchronize);
    launch_on(second, function("choose"), 1, 1, ARGS(&(int){1}));
}

static void beside(void) { after_nap(NULL, 0, new_stream()); }

static void after_waiting(void) { after_nap(NULL, 1, new_stream()); }

static void in_order(void) {
    CUstream blocking;
    CU(cuStreamCreate, &blocking, CU_STREAM_DEFAULT);
    after_nap(blocking, 0, NULL);
}

static void other_device(void) {
    CUcontext second;
    CUmodule first = module;
    CUdeviceptr own = x;
    prepare_meeting();
    CU(cuDevicePrimaryCtxRetain, &second, 1);
    CU(cuCtxSetCurrent, second);
    CU(cuModuleLoad, &module, path);
    x = allocate(4096);
    start_meeting();
    CU(cuCtxSetCurrent, context);
    module = first, x = own;
    launch("choose", ARGS(&(int){1}));
    go_on_after_meeting();
}

/* It fits a GPU of 64 MiB with little to spare. */
static void tight(void) {
    CUdeviceptr rest;
    add(allocate(16 << 20), 1);
    CU(cuCtxSynchronize);
    CU(cuMemAlloc, &rest, 44 << 20);
    add(x, 1);
}

static int is_ending_late;

__attribute__((destructor)) static void end_late(void) {
    if (is_ending_late) {
        usleep(200000);
        meeting[1] = 1;
        CU(cuCtxSynchronize);
    }
}

/* Neither the release nor the call of `exit` ends the kernel. */
static void ending_late(void) {
    CUcontext again;
    CU(cuDevicePrimaryCtxRetain, &again, 0);
    prepare_meeting();
    start_meeting();
    CU(cuDevicePrimaryCtxRelease, 0);
    is_ending_late = 1;
    exit(0);
}

static void unfinished(void) {
    prepare_meeting();
    start_meeting();
    usleep(200000);
    exit(0);
}

/* Besides these, `x` gets 4,096 bytes at the start and gives 4 at the end. */
static void copies(void) {
#ifndef LINKED
    char *pinned, plain[64];
    CUdeviceptr y = allocate(512), table;
    CU(cuMemAllocHost, (void **)&pinned, 4096);
    CU(cuModuleGetGlobal, &table, NULL, module, "table");
    CU(cuMemcpyHtoD, table, pinned, 32);
    CU(cuMemcpyHtoDAsync, x, pinned, 100, NULL);
    CU(cuMemcpyDtoHAsync, pinned, x + 8, 80, NULL);
    CU(cuMemcpyDtoH, plain, x, 40);
    /* Neither of these crosses the link. */
    CU(cuMemcpyDtoDAsync, y, x, 16, NULL);
    CU(cuMemsetD8Async, y, 0, 16, NULL);
    add(x, 1);
#endif
}

static int started[2], go_on[2], *batch;

static void *load_batch(void *unused) {
    char byte;
    if (read(started[0], &byte, 1) == 1 && (*batch = 99) && write(go_on[1], &byte, 1) == 1)
        return NULL;
    exit(8);
}

static void loader(void) {
    pthread_t thread;
    CU(cuMemAllocHost, (void **)&batch, 4096);
    if (pipe(started) || pipe(go_on) || dup2(started[1], 700) < 0 || pthread_create(&thread, NULL, load_batch, NULL))
        exit(8);
    launch("pause_for", ARGS(&(int){700}, go_on, &x));
}

/* The kernel gets to the host's memory by an offset, to which no search for pointers leads. */
static void offset(void) {
    int *far;
    CU(cuMemAllocHost, (void **)&far, 4096);
    *far = 1;
    launch("at_offset", ARGS(&x, &(long){far - (int *)x}));
}

/* A library's initialiser holds the loader's lock. */
static void initialiser(void) {
    if (!dlopen(getenv("LIBRARY"), RTLD_NOW))
        exit(8);
}

void from_initialiser(void) { add(allocate(8 << 20), 1); }

static void *work(void *unused) {
    CU(cuCtxSetCurrent, context);
    for (int i = 0; i < 6; i++) {
        CUdeviceptr own = allocate(4096);
        add(own, 16);
        CU(cuCtxSynchronize);
        CU(cuMemFree, own);
    }
    return NULL;
}

static void threads(void) {
    pthread_t all[4];
    for (int i = 0; i < 4; i++)
        pthread_create(all + i, NULL, work, NULL);
    if (!fork())
        exit(0);
    wait(NULL);
    for (int i = 0; i < 4; i++)
        pthread_join(all[i], NULL);
}

static void crash(void) { launch("crash", ARGS(&x)); }

/* The kernels of tests/fixtures/gpu/parameters.cu. */
static void real(void) {
    static int numbers[1250] = {[1249] = 7};
    char view[48] = {0};
    CUdeviceptr y = allocate(4096);
    launch("scale", ARGS(&(float){2}, &x, &(int){3}));
    launch("_Z5typedcdsPKfPyb", ARGS(&(char){-1}, &(double){2.5}, &(short){3}, &x, &y, &(char){1}));
    launch("_Z8by_valuec4View", ARGS(&(char){4}, memcpy(view, &x, sizeof x)));
    launch("_Z5large5LargePi", ARGS(numbers, &x));
    launch("_Z6mappedi14CUtensorMap_stPPKv", ARGS(&(int){0}, numbers, &y));
    launch("_Z7nothingv", NULL);
}

/* Twenty kernels that do nothing, whatever their parameters. */
static void each(void) {
    static char zeros[256];
    CUfunction all[20];
    CU(cuModuleEnumerateFunctions, all, 20, module);
    for (int i = 0; i < 20; i++)
        launch_on(NULL, all[i], 1, 1, ARGS(zeros, zeros, zeros, zeros));
}

/* Prints the least nanoseconds that a launch takes, over some rounds. */
static void timed(void) {
    __typeof__(&cuLaunchKernel) launch = FIND(cuLaunchKernel, "cuLaunchKernel");
    CUfunction kernel = function("_Z7nothingv");
    long least = 1L << 60;
    for (int round = 0; round < 20; round++) {
        struct timespec start, end;
        clock_gettime(CLOCK_MONOTONIC, &start);
        for (int i = 0; i < 10000; i++)
            launch(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL);
        clock_gettime(CLOCK_MONOTONIC, &end);
        long time = ((end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec) / 10000;
        least = time < least ? time : least;
    }
    printf("%ld\n", least);
    exit(0);
}

/* For the image of tiles.c: 8 rows twice, and then 16, in teams of 8 x 4 threads. */
static void tiles(void) {
    for (int launch = 0; launch < 3; launch++) {
        int rows = launch < 2 ? 8 : 16, step = 1;
        CU(cuLaunchKernel, function("tiles"), 8, rows / 4, 1, 8, 4, 1, 8 * 4 * 4, NULL, ARGS(&x, &rows, &step), NULL);
    }
}

#define SCENE(name) {#name, name}
static const struct { const char *name; void (*play)(void); } scenes[] = {
    SCENE(one), SCENE(launches), SCENE(numbered), SCENE(images), SCENE(memory), SCENE(reset), SCENE(large), SCENE(graph), SCENE(unknown_attribute),
    SCENE(refused), SCENE(tensor_map), SCENE(texture), SCENE(foreign), SCENE(peer), SCENE(loader), SCENE(offset), SCENE(initialiser), SCENE(threads),
    SCENE(crash), SCENE(real), SCENE(each), SCENE(timed), SCENE(timed_reset), SCENE(grids), SCENE(linked), SCENE(pinned), SCENE(growing), SCENE(expanding),
    SCENE(find_anew), SCENE(call_anew), SCENE(origins), SCENE(other_thread), SCENE(other_stream), SCENE(unfinished), SCENE(copies),
    SCENE(other_device), SCENE(tight), SCENE(ending_late), SCENE(beside), SCENE(after_waiting), SCENE(in_order), SCENE(tiles),
};

int main(int count, char **args) {
    path = args[1];
    CU(cuInit, 0);
    CU(cuDevicePrimaryCtxRetain, &context, count > 3 ? atoi(args[3]) : 0);
    CU(cuCtxSetCurrent, context);
    CU(cuModuleLoad, &module, path);
    x = allocate(4096);
    for (size_t i = 0; i < sizeof scenes / sizeof *scenes; i++)
        if (!strcmp(args[2], scenes[i].name))
            scenes[i].play();
    tally(x);
    printf("%ld\n", total);
    return 0;
}
