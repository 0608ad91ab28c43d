/* An array of structs, each of which a mapper copies deeply. */
#include <stdio.h>

enum { ROWS = 3, COLUMNS = 4 };

struct row {
    int sum;
    int *cells;
};
#pragma omp declare mapper(struct row r) map(r, r.cells[:COLUMNS])

int main(void) {
    int cells[ROWS][COLUMNS] = {{1, 2, 3, 4}, {5, 6, 7, 8}, {9, 10, 11, 12}};
    struct row rows[ROWS] = {{0, cells[0]}, {0, cells[1]}, {0, cells[2]}};

#pragma omp target map(rows[:ROWS])
    for (int i = 0; i < ROWS; i++)
        for (int j = 0; j < COLUMNS; j++) {
            rows[i].sum += rows[i].cells[j];
            rows[i].cells[j] = rows[i].sum;
        }

    for (int i = 0; i < ROWS; i++)
        printf("%d: %d %d %d %d\n", rows[i].sum, cells[i][0], cells[i][1], cells[i][2], cells[i][3]);
}
