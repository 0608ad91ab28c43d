// Structures with padding, arrays behind members, a section, and memory that is a pool.
#include <cstdio>
#include <cstdlib>
#include <omp.h>

#ifndef EDIT
#define EDIT
#endif

struct Tagged {
    char tag;
};

struct Particle : Tagged {
    double mass;
    float speed[3];
    int id;
    unsigned flags : 3;
};

struct Mesh {
    double *rho, *energy;
    int count;
};

#pragma omp begin declare target
double total;

// The padding comes from the stack, and so holds an address of this process.
__attribute__((noinline)) static void make(Particle *particle, int i) {
    for (unsigned word = 0; word < sizeof *particle / sizeof(void *); word++)
        reinterpret_cast<void *volatile *>(particle)[word] = &word;
    particle->tag = 'p', particle->mass = i + 1, particle->id = i, particle->flags = 5;
    particle->speed[0] = particle->speed[1] = particle->speed[2] = 1.5f;
}
#pragma omp end declare target

static void advance(Particle *p, int n) {
#pragma omp target
    {
        for (int i = 10; i < n; i++)
            make(&p[i], i), total += i;
        EDIT;
    }
}

int main() {
    int n = 100;
    auto *particles = static_cast<Particle *>(calloc(n, sizeof(Particle)));
    Mesh m = {static_cast<double *>(calloc(n, 8)), static_cast<double *>(calloc(n, 8)), n};
    auto *reals = static_cast<double *>(omp_target_alloc(64, omp_get_default_device()));
    int *integers = reinterpret_cast<int *>(reals + 4);
#pragma omp target enter data map(to : particles[10 : 90])
#pragma omp target map(m, m.rho[ : n], m.energy[ : n]) is_device_ptr(reals, integers)
    for (int i = 0; i < m.count; i++)
        m.energy[i] = m.rho[i] + i, reals[i % 4] = i, integers[i % 4] = i;
    advance(particles, n);
#pragma omp target exit data map(from : particles[10 : 90])
    printf("%g %g\n", m.energy[9], particles[17].mass);
}
