/* Preloaded, this counts a process's calls, and lets something happen at one of them.

   FAULT_BELOW   Count the calls that change a file whose path starts like this.
   FAULT_SENDER  Count the calls of `send` in the program of this name.
   FAULT_AT      The number of the call, from 0.
   FAULT         list       Nothing happens, but each call is named.
                 full       A write is cut short, and from then on all calls fail with ENOSPC.
                 error      This call fails with EIO.
                 short      From now on, each write is cut short.
                 kill       SIGKILL comes half-way through, or FAULT_DELAY microseconds later.
                 interrupt  The group that this process leads gets SIGINT.
                 stop       The process stops until it gets SIGCONT.

   The call is named on standard error. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define NEXT(function) ((typeof(function) *)dlsym(RTLD_NEXT, #function))

enum outcome { WHOLE, HALF, HALF_AND_DIE, FAIL };

static long calls;
static int is_doomed;

static const char *setting(const char *name) { return getenv(name) ? getenv(name) : ""; }

static int is(const char *fault) { return strcmp(setting("FAULT"), fault) == 0; }

static void kill_after(long microseconds) {
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    struct itimerspec delay = {.it_value = {microseconds / 1000000, microseconds % 1000000 * 1000}};
    timer_t timer;
    if (timer_create(CLOCK_MONOTONIC, &event, &timer) || timer_settime(timer, 0, &delay, NULL))
        abort();
    is_doomed = 1;
}

__attribute__((destructor)) static void wait_for_the_kill(void) {
    while (is_doomed)
        pause();
}

/* A program whose recorder is killed early runs by itself, and the host plugin then leaves its file. */
static char plugin_file[32];

int mkstemp(char *path) {
    int file = NEXT(mkstemp)(path);
    if (file >= 0 && is("kill") && getenv("FAULT_BELOW") && strncmp(path, "/tmp/tmpfile_", 13) == 0)
        snprintf(plugin_file, sizeof plugin_file, "%s", path);
    return file;
}

__attribute__((destructor)) static void remove_plugin_file(void) {
    if (*plugin_file)
        unlink(plugin_file);
}

static enum outcome count(const char *call, const char *path, int is_write) {
    long since = __atomic_fetch_add(&calls, 1, __ATOMIC_RELAXED) - atol(setting("FAULT_AT"));
    long delay = atol(setting("FAULT_DELAY"));
    if (since == 0 || is("list"))
        dprintf(STDERR_FILENO, "fault at %s %s\n", call, path);
    if (since >= 0 && is("full"))
        return since == 0 && is_write ? HALF : (errno = ENOSPC, FAIL);
    if (since >= 0 && is("short"))
        return HALF;
    if (since != 0)
        return WHOLE;
    if (is("error"))
        return errno = EIO, FAIL;
    if (is("kill") && delay > 0)
        kill_after(delay);
    else if (is("kill") && is_write)
        return HALF_AND_DIE;
    else if (is("kill"))
        raise(SIGKILL);
    else if (is("interrupt"))
        kill(-getpid(), SIGINT);
    else if (is("stop"))
        raise(SIGSTOP);
    return WHOLE;
}

static enum outcome if_below(const char *call, const char *path, int is_write) {
    const char *below = getenv("FAULT_BELOW");
    return below && strncmp(path, below, strlen(below)) == 0 ? count(call, path, is_write) : WHOLE;
}

static int fails_on_path(const char *call, const char *path) {
    char directory[PATH_MAX] = "", whole[2 * PATH_MAX + 2];
    if (*path != '/' && getcwd(directory, sizeof directory - 1))
        strcat(directory, "/");
    snprintf(whole, sizeof whole, "%s%s", directory, path);
    return if_below(call, whole, 0) == FAIL;
}

static enum outcome on_file(const char *call, int file, int is_write) {
    char link[64], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    return readlink(link, path, sizeof path - 1) > 0 ? if_below(call, path, is_write) : WHOLE;
}

/* Writes at the file's position if the offset is negative. */
static ssize_t write_at(int file, const void *bytes, size_t length, off64_t offset) {
    enum outcome outcome = on_file("write", file, 1);
    if (outcome == FAIL)
        return -1;
    if (outcome != WHOLE)
        length -= length / 2;
    ssize_t written =
        offset < 0 ? NEXT(write)(file, bytes, length) : NEXT(pwrite64)(file, bytes, length, offset);
    if (outcome == HALF_AND_DIE)
        raise(SIGKILL);
    return written;
}

ssize_t write(int file, const void *bytes, size_t length) { return write_at(file, bytes, length, -1); }

ssize_t pwrite64(int file, const void *bytes, size_t length, off64_t offset) {
    return write_at(file, bytes, length, offset);
}

int ftruncate64(int file, off64_t length) {
    return on_file("ftruncate", file, 0) == FAIL ? -1 : NEXT(ftruncate64)(file, length);
}

/* No test cuts the power, so none has to wait for the disk. */
int fsync(int file) { return on_file("fsync", file, 0) == FAIL ? -1 : 0; }

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return flags & O_CREAT && fails_on_path("open", path) ? -1 : NEXT(open64)(path, flags, mode);
}

int mkdir(const char *path, mode_t mode) {
    return fails_on_path("mkdir", path) ? -1 : NEXT(mkdir)(path, mode);
}

int rename(const char *from, const char *to) {
    return fails_on_path("rename", to) ? -1 : NEXT(rename)(from, to);
}

ssize_t send(int socket, const void *bytes, size_t length, int flags) {
    int is_counted = strcmp(setting("FAULT_SENDER"), program_invocation_short_name) == 0;
    return is_counted && count("send", "", 0) == FAIL ? -1 : NEXT(send)(socket, bytes, length, flags);
}
