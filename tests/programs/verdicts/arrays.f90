! Each way in which Fortran passes an array to a region.
program arrays
  implicit none
  real(8) :: x(100), y(100)
  real(4), allocatable :: grid(:, :)
  integer :: i
  allocate(grid(10, 10))
  x = 1; y = 2; grid = 3
  !$omp target enter data map(to: grid)
  !$omp target map(to: x) map(tofrom: y)
  do i = 1, 100
    y(i) = y(i) + x(i)
  end do
  !$omp end target
  !$omp target
  grid(2, 3) = 7
  !$omp end target
  !$omp target exit data map(from: grid)
  call shift(y)
  print *, sum(y), sum(grid)
contains
  subroutine shift(v)
    real(8), intent(inout) :: v(:)
    !$omp target map(tofrom: v)
    v(1) = v(1) + 1
    !$omp end target
  end subroutine
end program
