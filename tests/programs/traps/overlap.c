/* Two kernels that wait for each other, and so never end if they are run one after the other. */
#include <omp.h>
#include <stdio.h>
#include <unistd.h>

static void meet(int *arrivals, int self) {
#pragma omp target
    {
#pragma omp atomic write seq_cst
        arrivals[self] = self + 1;
        for (int other = 0; !other;) {
#pragma omp atomic read seq_cst
            other = arrivals[1 - self];
        }
    }
}

int main(void) {
    int arrivals[2] = {0, 0};
    /* A test that fails must not leave this spinning for ever. */
    alarm(60);

#pragma omp target data map(arrivals)
#pragma omp parallel num_threads(2)
    meet(arrivals, omp_get_thread_num());

    printf("%d %d\n", arrivals[0], arrivals[1]);
}
