#include "offload_rr.h"

struct node {
    struct node *next;
    double value;
    double sum;
};

double scale = 1.0;

/* Each thread walks one linked list, and leaves a running sum in its nodes. */
void prefix_sums(struct node **heads, uint64_t lists, const orr_thread *t) {
    for (uint64_t list = orr_index(t); list < lists; list += orr_count(t)) {
        double sum = 0;
        for (struct node *node = heads[list]; node; node = node->next) {
            sum += scale * node->value;
            node->sum = sum;
        }
    }
}
