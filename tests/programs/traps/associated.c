/* Gives OpenMP memory from another allocator. With an argument, it frees that and leaves it associated. */
#include <omp.h>
#include <stdio.h>
#include <sys/mman.h>

enum { N = 1024 };
static int field[N], half[N / 2], own[N], same[N];

int main(int argc, char **argv) {
    int device = omp_get_default_device(), sum = 1;
    int *foreign = mmap(0, sizeof field, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    omp_target_associate_ptr(field, foreign, sizeof field, 0, device);
    omp_target_associate_ptr(half, foreign, sizeof half, sizeof half, device);
    omp_target_associate_ptr(own, omp_target_alloc(sizeof own, device), sizeof own, 0, device);
    omp_target_associate_ptr(same, same, sizeof same, 0, device);
#pragma omp target
    for (int i = 0; i < N; i++)
        own[i] = same[i] = field[i] = i + half[0];
#pragma omp target update from(field)

    if (argc == 1) {
        omp_target_disassociate_ptr(field, device);
        omp_target_disassociate_ptr(half, device);
    }
    mprotect(foreign, sizeof field, PROT_NONE);
#pragma omp target map(sum)
    sum += own[5];
    printf("%d %d\n", field[N - 1], sum);
}
