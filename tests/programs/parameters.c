/* An OpenMP kernel with a parameter of each kind, which a test launches by itself. */
void scale(float *x, float factor, long offset) {
#pragma omp target map(x[:1])
    x[0] = x[0] * factor + offset;
}

int main(void) {}
