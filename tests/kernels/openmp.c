/* What clang puts in a GPU image beside an OpenMP kernel. The macros choose the variety. */
#include <stdint.h>

#ifndef CLANG
#define CLANG 19
#endif
#ifndef MODE
#define MODE 2
#endif
#ifndef MAX_THREADS
#define MAX_THREADS -1
#endif
#ifndef REDUCTION_SIZE
#define REDUCTION_SIZE 0
#endif

#if CLANG == 16
const uint8_t kernel_exec_mode = MODE;
#elif CLANG == 23
const int32_t kernel_kernel_environment[10] = {MODE << 16, -1, MAX_THREADS, -1, -1, REDUCTION_SIZE};
#else
const int32_t kernel_kernel_environment[12] = {MODE << 16, -1, MAX_THREADS, -1, -1, REDUCTION_SIZE, 4};
#endif

uint64_t __omp_rtl_device_environment[6];

#ifdef RPC
uint64_t __llvm_rpc_client;
#endif

/* Each constructor appends its digit. */
static uint64_t constructed;
#ifdef CONSTRUCTORS
static void first(void) { constructed = constructed * 10 + 1; }
static void second(void) { constructed = constructed * 10 + 2; }
#ifdef AMD
void run_constructors(void) __asm__("amdgcn.device.init");
void run_constructors(void) { first(), second(); }
#else
void (*__init_array_object_a_65535)(void) = second, (*__init_array_object_b_101)(void) = first;
void (**__init_array_start)(void), (**__init_array_end)(void);
void nvptx$device$init(void) {
    for (void (**constructor)(void) = __init_array_start; constructor != __init_array_end; constructor++)
        (*constructor)();
}
#endif
#endif

/* Reports the constructors' digits, the device environment, and what its hidden argument is. */
#if CLANG == 16
void kernel(uint64_t *out) {
    uint64_t *hidden = 0;
#elif CLANG == 23
void kernel(uint64_t *out, uint64_t *hidden) {
#else
void kernel(uint64_t *hidden, uint64_t *out) {
#endif
    out[0] = constructed;
    for (int i = 0; i < 6; i++)
        out[1 + i] = __omp_rtl_device_environment[i];
    out[7] = (uint64_t)hidden;
    if (REDUCTION_SIZE) {
        uint64_t *buffer = (uint64_t *)hidden[CLANG == 23 ? 0 : 1];
        out[7] = 1 + buffer[4 * REDUCTION_SIZE / 8 - 1]++;
    }
}
