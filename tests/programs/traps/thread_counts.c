/* Kernels that store what libomp tells them, which depends on who launches them and how. */
#include <omp.h>
#include <stdio.h>

enum { N = 8 };

struct view {
    int teams, threads, max_threads, level, thread;
};

#pragma omp begin declare target
static struct view look(void) {
    return (struct view){omp_get_num_teams(), omp_get_num_threads(), omp_get_max_threads(),
                         omp_get_level(), omp_get_thread_num()};
}

static void look_from_each_thread(struct view *views) {
    if (omp_get_thread_num() < N)
        views[omp_get_thread_num()] = look();
}
#pragma omp end declare target

static void teams_without_clauses(struct view *views) {
#pragma omp target teams distribute parallel for map(views[:N])
    for (int i = 0; i < N; i++)
        views[i] = look();
}

static void teams_with_clauses(struct view *views) {
#pragma omp target teams distribute parallel for num_teams(2) thread_limit(1) map(views[:N])
    for (int i = 0; i < N; i++)
        views[i] = look();
}

static void plain_parallel(struct view *views) {
#pragma omp target parallel map(views[:N])
    look_from_each_thread(views);
}

static void limited_parallel(struct view *views) {
#pragma omp target thread_limit(1) map(views[:N])
#pragma omp parallel
    look_from_each_thread(views);
}

static void serial(struct view *views) {
#pragma omp target map(views[:N])
    views[0] = look();
}

static void inside_host_parallel(struct view *views) {
#pragma omp parallel num_threads(2)
    if (omp_get_thread_num() == 1) {
#pragma omp target parallel map(views[:N])
        look_from_each_thread(views);
    }
}

static void after_set_num_threads(struct view *views) {
    int before = omp_get_max_threads();
    omp_set_num_threads(3);
#pragma omp target parallel map(views[:N])
    look_from_each_thread(views);
    omp_set_num_threads(before);
}

static void with_nowait(struct view *views) {
#pragma omp target parallel nowait map(views[:N])
    look_from_each_thread(views);
#pragma omp taskwait
}

static void report(const char *name, void (*launch)(struct view *)) {
    struct view views[N] = {0};
    launch(views);
    for (const struct view *view = views; view < views + N && view->threads; view++)
        printf("%s: teams %d, threads %d, max threads %d, level %d, thread %d\n", name, view->teams,
               view->threads, view->max_threads, view->level, view->thread);
}

#define REPORT(launch) report(#launch, launch)

int main(void) {
    REPORT(teams_without_clauses);
    REPORT(teams_with_clauses);
    REPORT(plain_parallel);
    REPORT(limited_parallel);
    REPORT(serial);
    REPORT(inside_host_parallel);
    REPORT(after_set_num_threads);
    REPORT(with_nowait);
}
