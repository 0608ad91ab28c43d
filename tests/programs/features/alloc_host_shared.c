/* Pinned and managed memory, which both the host and a kernel use without a copy. */
#include <omp.h>
#include <stdio.h>

/* LLVM's extensions, which omp.h does not declare. */
void *llvm_omp_target_alloc_host(size_t size, int device);
void *llvm_omp_target_alloc_shared(size_t size, int device);
void llvm_omp_target_free_host(void *memory, int device);
void llvm_omp_target_free_shared(void *memory, int device);

enum { N = 4 };

int main(void) {
    int device = omp_get_default_device();
    int *pinned = llvm_omp_target_alloc_host(N * sizeof(int), device);
    int *managed = llvm_omp_target_alloc_shared(N * sizeof(int), device);
    for (int i = 0; i < N; i++)
        pinned[i] = managed[i] = i + 1;

#pragma omp target is_device_ptr(pinned, managed)
    for (int i = 0; i < N; i++) {
        pinned[i] *= 10;
        managed[i] += pinned[i];
    }

    for (int i = 0; i < N; i++)
        printf("%d %d\n", pinned[i], managed[i]);
    llvm_omp_target_free_host(pinned, device);
    llvm_omp_target_free_shared(managed, device);
}
