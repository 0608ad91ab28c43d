/* A list whose nodes are allocations of many sizes, some freed again, as a driver would scatter them. */
#include <omp.h>
#include <stdio.h>

#ifndef CHURN
#define CHURN 0 /* How often a gibibyte is allocated and freed first. */
#endif

struct node {
    struct node *next;
    long value;
};

int main(void) {
    static const size_t sizes[] = {16, 5 << 20, 700, 40 << 20, 1 << 20, 3 << 20, 9000, 16};
    enum { N = sizeof sizes / sizeof *sizes };
    int device = omp_get_default_device(), host = omp_get_initial_device();
    for (int i = 0; i < CHURN; i++) {
        void *large = omp_target_alloc(1 << 30, device);
        if (!large)
            return 1;
        omp_target_free(large, device);
    }

    struct node *blocks[N], *head = NULL;
    for (int i = 0; i < N; i++)
        blocks[i] = omp_target_alloc(sizes[i], device);
    for (int i = 0; i < N; i++) {
        if (i % 2) {
            omp_target_free(blocks[i], device);
            continue;
        }
        struct node node = {head, i + 1};
        omp_target_memcpy(head = blocks[i], &node, sizeof node, 0, 0, device, host);
    }

    for (int round = 0; round < 3; round++) {
        long sum = 0;
#pragma omp target is_device_ptr(head) map(sum)
        for (struct node *node = head; node; node = node->next)
            sum += node->value++;
        printf("%ld\n", sum);
    }
}
