/* Pointers in a struct, which the runtime attaches to the device's copies of what they point to. */
#include <stdio.h>

enum { N = 8 };

struct job {
    int factor;
    int *input, *output;
};

int main(void) {
    int input[N] = {1, 2, 3, 4, 5, 6, 7, 8}, output[N] = {0};
    struct job job = {3, input, output}, *pointer = &job;

#pragma omp target map(to: job, job.input[:N]) map(job.output[:N])
    for (int i = 0; i < N; i++)
        job.output[i] = job.factor * job.input[i];

#pragma omp target map(to: pointer[:1]) map(pointer->output[2:4])
    for (int i = 2; i < 6; i++)
        pointer->output[i] *= pointer->factor;

    for (int i = 0; i < N; i++)
        printf("%d\n", output[i]);
}
