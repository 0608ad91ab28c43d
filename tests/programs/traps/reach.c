/* One kernel that gets at its data in every way, among buffers that it has nothing to do with. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct Window { double *data; };
struct Mapped { double *data; };
#pragma omp declare mapper(struct Mapped it) map(it, it.data[3000 : 8])
struct __attribute__((packed)) Links { char odd; double *unaligned, *end, *from_one; };

#pragma omp declare target
double *from_global;
#pragma omp end declare target

static double *numbers(int count) {
    double *all = malloc(count * sizeof *all);
    for (int i = 0; i < count; i++)
        all[i] = count + i;
    return all;
}

int main(int argc, char **argv) {
    static char unrelated[4096], also_unrelated[64];
    strcpy(unrelated, getenv("SECRET"));
    strcpy(also_unrelated, getenv("SECRET"));
    /* An array that filled its block of the heap would end 8 bytes before the next, which would then count as reachable. */
    double *section = numbers(8000), *odd = numbers(8), *ended = numbers(12), *unmapped = numbers(1), sum = 0;
    struct Window window = {numbers(5000)};
    struct Window above = {numbers(6000) + 5000};
    double *one_based = numbers(11);
    struct Mapped mapped = {numbers(4000)};
    struct Links links;
    from_global = numbers(10);
#pragma omp target enter data map(to : unrelated, also_unrelated, odd[ : 8], ended[ : 12])
#pragma omp target enter data map(to : section[4000 : 4000], from_global[ : 10], window, window.data[4000 : 8])
#pragma omp target enter data map(to : above, above.data[-4000 : 8], one_based[ : 11])
    links.from_one = (double *)omp_get_mapped_ptr(one_based, omp_get_default_device()) - 1;
    links.unaligned = omp_get_mapped_ptr(odd, omp_get_default_device());
    links.end = (double *)omp_get_mapped_ptr(ended, omp_get_default_device()) + 12;
#pragma omp target map(sum) map(to : links, mapped, section[4000 : 4000])
    sum = section[4001] + *links.unaligned + links.end[-1] + window.data[4001] + mapped.data[3001] + from_global[1] +
          above.data[-3999] + links.from_one[1];
#pragma omp target map(sum)
    sum += unmapped != 0;
    printf("%g\n", sum);
}
