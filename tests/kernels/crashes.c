/* Kernels that die in awkward places, if their argument is not null. The line that each should be blamed on ends in its name. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static volatile size_t sink;

static sem_t has_lock;

static int keep_lock(struct dl_phdr_info *info, size_t size, void *data) {
    sem_post(&has_lock);
    for (;;)
        pause();
}

static void *take_loaders_lock(void *unused) {
    dl_iterate_phdr(keep_lock, NULL);
    return NULL;
}

void under_loaders_lock(const char *bad) {
    if (!bad)
        return;
    pthread_t thread;
    sem_init(&has_lock, 0, 0);
    pthread_create(&thread, NULL, take_loaders_lock, NULL);
    sem_wait(&has_lock);
    sink = strlen(bad); // under_loaders_lock
}

/* glibc's `malloc_stats` holds the arena's lock while it prints, and here printing aborts. As after a just-in-time compiler has
   registered its code, libgcc's unwinder would now allocate. */
void under_mallocs_lock(const char *bad) {
    extern void __register_frame(void *);
    static _Alignas(8) const unsigned char frames[] = {
        12, 0, 0, 0, 0,  0, 0, 0, 1, 0, 1, 0x78, 16, 0, 0, 0,                         /* A CIE. */
        20, 0, 0, 0, 20, 0, 0, 0, 0, 1, 0, 0,    0,  0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, /* An FDE for the byte at 256. */
        0,  0, 0, 0};
    if (!bad)
        return;
    void (*print_statistics)(void) = dlsym(dlopen("libc.so.6", RTLD_NOW), "malloc_stats");
    __register_frame((void *)frames);
    stderr = fopencookie(NULL, "w", (cookie_io_functions_t){.write = (cookie_write_function_t *)abort});
    setvbuf(stderr, NULL, _IONBF, 0);
    /* A block from the thread's cache would need no lock. */
    for (size_t size = 8; size <= 1032; size += 16)
        for (int i = 0; i < 8; i++)
            sink = (size_t)malloc(size);
    print_statistics(); // under_mallocs_lock
    sink = 0;
}

/* Any use of `malloc` on this thread faults from here on. */
void without_a_heap(const char *bad) {
    if (!bad)
        return;
    char line[512];
    size_t start = 0, end = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        if (strstr(line, "[heap]"))
            sscanf(line, "%zx-%zx", &start, &end);
    mprotect((void *)start, end - start, PROT_NONE);
    sink = strlen(bad); // without_a_heap
}

void without_descriptors(const char *bad) {
    if (!bad)
        return;
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){1, 1});
    sink = strlen(bad); // without_descriptors
}

/* The library's constructor faults, while `dlopen` is at work. */
void in_a_new_library(const char *bad) {
    if (bad)
        sink = (size_t)dlopen(LIBRARY, RTLD_NOW); // in_a_new_library
}

void in_the_vdso(struct timespec *bad) {
    if (bad)
        sink = clock_getres(CLOCK_MONOTONIC, bad); // in_the_vdso
    /* Without a vDSO, that is only an error. */
    if (bad)
        sink = *(volatile char *)bad; // in_the_vdso
}

/* The C library's `abort` is the handler, so the way back to the kernel leads through a signal's frame. */
void in_a_signal_handler(const char *bad) {
    if (!bad)
        return;
    signal(SIGUSR1, (void (*)(int))abort);
    sink = raise(SIGUSR1); // in_a_signal_handler
}

static void *measure(void *bad) {
    sink = strlen(bad); // on_another_thread
    return NULL;
}

void on_another_thread(char *bad) {
    pthread_t thread;
    if (bad && pthread_create(&thread, NULL, measure, bad) == 0)
        pthread_join(thread, NULL);
}

void after_a_child_has_died(const char *bad) {
    if (!bad)
        return;
    if (fork() == 0)
        _exit(strlen(bad + 64));
    wait(NULL);
    sink = strlen(bad); // after_a_child_has_died
}
