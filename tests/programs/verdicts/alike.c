/* Two regions that do the same, to integers that look like an address which is reserved, as by NVIDIA's driver. */
#include <stdlib.h>
#include <sys/mman.h>

/* Only this one's fallback keeps its debug information on the host. */
void unused(double *x) {
#pragma omp target map(x[:1])
    *x += 1;
}

int main(int argc, char **argv) {
    mmap((void *)0x200000000, 1L << 32, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    int pair[2] = {atoi(argv[1]), 2};
    if (argv[2][0] == 'f') {
#pragma omp target map(pair)
        pair[0]++;
    } else {
#pragma omp target map(pair)
        pair[0]++;
    }
}
