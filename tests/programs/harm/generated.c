/* One operator of a code generator, built with a FACTOR of its own each time. */
void apply(double *u, int n) {
#pragma omp target teams distribute parallel for map(tofrom : u[:n])
    for (int i = 0; i < n; i++)
        u[i] = u[i] * FACTOR + 1;
}
