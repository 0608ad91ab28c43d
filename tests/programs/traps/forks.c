/* Launches, and forks a child that launches too. With an argument, it then execs itself without. */
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static int in_parent(int value) {
#pragma omp target map(value)
    value += 10;
    return value;
}

static int in_child(int value) {
#pragma omp target map(value)
    value *= 2;
    return value;
}

int main(int argc, char **argv) {
    int value = in_parent(argc), status;
    printf("parent %d\n", value);
    fflush(stdout);

    if (fork() == 0) {
        printf("child %d\n", in_child(value));
        return 0;
    }
    if (wait(&status) < 0 || status != 0)
        return 1;

    if (argc > 1) {
        execl(argv[0], argv[0], (char *)NULL);
        perror(argv[0]);
        return 1;
    }
}
