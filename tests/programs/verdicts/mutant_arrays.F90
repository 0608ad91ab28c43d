! Kernels whose bodies a test replaces. The program prints all results.
program mutant_arrays
  implicit none
  integer, parameter :: steps = 12
  real(8), allocatable :: a(:), b(:), c(:)
  real(8) :: u(0:16), w(0:16), t, scale
  integer :: i, n, step
  n = 16
  scale = 3
  allocate(a(n), b(n), c(n))
  a = [(i * i, i = 1, n)]
  b = [(5 - i, i = 1, n)]
  c = -1
  !$omp target map(to: a, b) map(from: c)
  DIFFERENCE
  !$omp end target

  ! The fluid is at rest in the first step.
  u = 0
  w = 0
  do step = 1, steps
    !$omp target
    FLUX
    !$omp end target
  end do
  print '(z16)', c + 0, u, w
end program
