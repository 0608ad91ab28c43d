/* A kernel polls for 5 s at most for a flag, which another thread sets by a `copy` or by a `kernel`. */
#include <omp.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int poll_for(volatile int *flags) {
    int seen = 0;
#pragma omp target is_device_ptr(flags) map(from : seen)
    {
        flags[1] = 1;
        for (double start = omp_get_wtime(); !*flags && omp_get_wtime() - start < 5;)
            ;
        seen = *flags;
    }
    return seen;
}

static void set(volatile int *flags) {
#pragma omp target is_device_ptr(flags)
    flags[0] = 1;
}

int main(int argc, char **argv) {
    int seen, one = 1;
    volatile int *flags = memset(omp_target_alloc(2 * sizeof(int), 0), 0, 2 * sizeof(int));
#pragma omp parallel num_threads(2)
    if (omp_get_thread_num() == 0) {
        seen = poll_for(flags);
    } else {
        /* The device is the host, so this shows that the kernel has started. */
        while (!flags[1])
            usleep(1000);
        if (strcmp(argv[1], "copy"))
            set(flags);
        else
            omp_target_memcpy((void *)flags, &one, sizeof one, 0, 0, 0, omp_get_initial_device());
    }
#pragma omp target map(seen)
    seen *= 7;
    printf("%d\n", seen);
}
