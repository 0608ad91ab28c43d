/* Shares 1,000 small launches out among THREADS threads, all of which live until the last has ended. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { LAUNCHES = 1000 };

static int count;
static pthread_barrier_t barrier;

static void *work(void *unused) {
    double values[16] = {0};
    pthread_barrier_wait(&barrier);
    for (int launch = 0; launch < LAUNCHES / count; launch++) {
#pragma omp target map(values)
        for (int i = 0; i < 16; i++)
            values[i] += i;
    }
    pthread_barrier_wait(&barrier);
    return unused;
}

int main(int argc, char **argv) {
    pthread_t threads[LAUNCHES];
    if (argc != 2 || (count = atoi(argv[1])) < 1 || count > LAUNCHES) {
        fprintf(stderr, "usage: %s THREADS\n", argv[0]);
        return 2;
    }
    pthread_barrier_init(&barrier, NULL, count);
    for (int i = 0; i < count; i++)
        pthread_create(&threads[i], NULL, work, NULL);
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}
