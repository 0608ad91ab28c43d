! Fortran's arrays come back through descriptors. It prints all that it gets back.
program whole_run_arrays
  implicit none
  integer, parameter :: n = 16
  real(8), allocatable :: field(:, :), flux(:, :)
  real(8) :: total
  integer :: i, j, step

  allocate (field(0:n, 2), flux(0:n, 2))
  field = 1
  !$omp target data map(tofrom: field) map(alloc: flux)
  do step = 1, 20
    !$omp target
    do j = 1, 2
      do i = 0, n
#ifdef ROUNDED
        flux(i, j) = (field(i, j) + i) * (1 / 3d0)
#else
        flux(i, j) = (field(i, j) + i) / 3
#endif
#ifndef FUSED
      end do
    end do
    !$omp end target
    !$omp target
    do j = 1, 2
      do i = 0, n
#endif
        field(i, j) = flux(i, j) + j
#ifdef LATE_BUG
        if (step == 19 .and. i == 3 .and. j == 2) field(i, j) = 0
#endif
      end do
    end do
    !$omp end target
  end do
  !$omp target update from(field)
  !$omp target map(from: total)
  total = field(1, 1) + field(n, 2)
  !$omp end target
  !$omp end target data
  print '(z16)', total, field
end program
