/* Kernels that depend on their process: its devices, and with an argument, a stack of 32 MiB. */
#include <omp.h>
#include <stdio.h>

int main(int argc, char **argv) {
    int devices = 0, chosen = 0, deep = 0;
    omp_set_default_device(2);
#pragma omp target map(devices, chosen)
    devices = omp_get_num_devices(), chosen = omp_get_default_device();
    if (argc > 1) {
#pragma omp target map(deep)
        {
            volatile char scratch[32 << 20];
            for (int i = sizeof scratch - 1; i >= 0; i -= 4096)
                deep += scratch[i] = 1;
        }
    }
    printf("%d %d %d\n", devices, chosen, deep);
}
