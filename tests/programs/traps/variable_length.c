/* Arrays whose shapes are only known when the program runs. */
#include <stdio.h>

static void fill(int n, int m, double whole[n][m], float (*rows)[m]) {
    typedef short Row[m];
    Row first[n], second[n];
#pragma omp target map(from : whole[0 : n][0 : m], rows[0 : n], first, second)
    for (int i = 0; i < n; i++)
        for (int j = 0; j < m; j++)
            whole[i][j] = rows[i][j] = first[i][j] = second[i][j] = 10 * i + j;
}

int main(void) {
    double whole[2][3];
    float rows[2][3];
    fill(2, 3, whole, rows);
    printf("%g\n", whole[1][2]);
}
