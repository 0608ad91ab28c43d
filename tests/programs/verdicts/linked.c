/* Pointers of all kinds, in memory and among the arguments. The first argument is added to by the host. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

#ifndef NEXT
#define NEXT 1
#endif
#ifndef ON_HOST
#define ON_HOST (far + i)
#endif
#ifndef SCALE
#define SCALE 1
#endif

struct node { struct node *next; void *on_host; char tag; double value; };

int main(int argc, char **argv) {
    int count = 8, factor = argc > 2 ? atoi(argv[2]) : 2;
    double *far = calloc(64, sizeof *far);
    struct node *nodes = calloc(count, sizeof *nodes);
    double **table = omp_target_alloc(8, omp_get_default_device()), *hidden = omp_target_alloc(64, omp_get_default_device());
    omp_target_memcpy(table, &hidden, 8, 0, 0, omp_get_default_device(), omp_get_initial_device());
    for (int i = 0; i < count; i++)
        nodes[i].on_host = ON_HOST;
#pragma omp target data map(nodes[:count], far[40:8])
    {
#pragma omp target is_device_ptr(table)
        for (int i = 0; i < count; i++)
            nodes[i].next = nodes + (i + NEXT) % count, (*table)[i] = i + 0.1;
        far[43] = argc > 1 ? atof(argv[1]) : 1;
#pragma omp target update to(far[43:1])
#pragma omp target is_device_ptr(table)
        for (int i = 0; i < count; i++)
            nodes[i].value = far[40 + i] * factor + (*table)[i] * SCALE;
    }
    printf("%g\n", nodes[3].value);
}
