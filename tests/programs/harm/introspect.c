/* Prints what it can see of its own process, after a kernel that starts no threads and after a parallel region. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>

static void describe(void) {
    cpu_set_t processors;
    sigset_t blocked;
    int descriptors = 0;
    sched_getaffinity(0, sizeof processors, &processors);
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    for (int descriptor = 0; descriptor < 256; descriptor++)
        descriptors += fcntl(descriptor, F_GETFD) >= 0;
    printf("%d processors, %d descriptors, %s blocked\n", CPU_COUNT(&processors), descriptors, sigisemptyset(&blocked) ? "none" : "some");
}

int main(void) {
    int count = 0;
#pragma omp target map(count)
    count++;
    describe();
#pragma omp parallel reduction(+ : count)
    count++;
    describe();
    void *libomp = dlopen("libomp.so", RTLD_NOW);
    printf("%d, libomp.so is %s\n", count, !libomp ? "missing" : dlsym(libomp, "omp_get_wtime") ? "libomp" : "something else");
}
