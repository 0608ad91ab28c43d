// Loops that run their user's lambda, in the ways of RAJA and of Kokkos.

template <class Body> void forall(int n, Body body) {
#pragma omp target teams distribute parallel for firstprivate(body)
    for (int i = 0; i < n; i++)
        body(i);
}

template <class Functor> struct Adapter {
    Functor functor;
};

template <class Functor> struct ParallelFor {
    Functor functor;
    void execute(int n) const {
        const Adapter<Functor> adapter{functor};
#pragma omp target teams distribute parallel for map(to : adapter)
        for (int i = 0; i < n; i++)
            adapter.functor(i);
    }
};

template <class Functor> void parallel_for(int n, Functor functor) { ParallelFor<Functor>{functor}.execute(n); }

template <class Body> void backwards(int n, Body body) {
    forall(n, [=](int i) { body(n - 1 - i); });
}
