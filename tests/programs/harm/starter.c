/* `starter WAY PROGRAM` sets an LD_PRELOAD of its own in an empty environment, and runs `PROGRAM 1 1 0` in that way. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* More arguments than any processor passes in registers. */
#define SHELL "sh", "-c", "test $LD_PRELOAD = libm.so.6 && exec \"$0\" $7 $8 $9", program, "a", "b", "c", "d", "e", "f", "1", "1", "0", NULL

int main(int argc, char **argv) {
    char *way = argv[1], *program = argv[2], *args[] = {SHELL}, *own[] = {"LD_PRELOAD=libm.so.6", NULL}, *command, line[99];
    int child, status = 9;
    clearenv();
    putenv(own[0]);
    asprintf(&command, "test \"$0\" = sh && '%s' 1 1 0", program);
#define WAY(name, ...) if (!strcmp(way, #name) && name(__VA_ARGS__)) return 8
    WAY(execve, "/bin/sh", args, own);
    WAY(execv, "/bin/sh", args);
    WAY(execvp, "sh", args);
    WAY(execvpe, "sh", args, own);
    WAY(execl, "/bin/sh", SHELL);
    WAY(execlp, "sh", SHELL);
    WAY(execle, "/bin/sh", SHELL, own);
    WAY(fexecve, open("/bin/sh", O_RDONLY), args, own);
    WAY(posix_spawn, &child, "/bin/sh", NULL, NULL, args, own);
    WAY(posix_spawnp, &child, "sh", NULL, NULL, args, own);
    if (!strcmp(way, "system"))
        return system(command) != 0;
    if (!strcmp(way, "popen"))
        fputs(fgets(line, sizeof line, popen(command, "r")), stdout);
    wait(&status);
    return status != 0 || execl("/nowhere", SHELL) != -1;
}
