/* The shared library of the programs named `*_library`, with a device global of its own. */
#pragma omp begin declare target
int library_launches;
#pragma omp end declare target

void scale_in_library(int *values, int count, int factor) {
#pragma omp target map(values[:count])
    {
        library_launches++;
        for (int i = 0; i < count; i++)
            values[i] = values[i] * factor + library_launches;
    }
}
