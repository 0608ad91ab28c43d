/* Requires data that is not present or, with an argument, maps more than is present already. */
int main(int argc, char **argv) {
    int values[8] = {0};
    if (argc == 1) {
#pragma omp target map(present, alloc: values)
        values[0] = 1;
    }
#pragma omp target data map(values[:4])
#pragma omp target map(values[:8])
    values[0] = 1;
}
