/* `omp_target_memcpy_async` before and after a kernel, which depends on the first copy. */
#include <omp.h>
#include <stdio.h>

int main(void) {
    int device = omp_get_default_device(), host = omp_get_initial_device();
    int values[4] = {1, 2, 3, 4};
    int *memory = omp_target_alloc(sizeof values, device);
    omp_depend_t order;
#pragma omp depobj(order) depend(inout: values)

    omp_target_memcpy_async(memory, values, sizeof values, 0, 0, device, host, 1, &order);
#pragma omp target is_device_ptr(memory) depend(inout: values)
    for (int i = 1; i < 4; i++)
        memory[i] *= memory[i - 1];
    omp_target_memcpy_async(values, memory, sizeof values, 0, 0, host, device, 1, &order);
#pragma omp taskwait

#pragma omp depobj(order) destroy
    omp_target_free(memory, device);
    printf("%d %d %d %d\n", values[0], values[1], values[2], values[3]);
}
