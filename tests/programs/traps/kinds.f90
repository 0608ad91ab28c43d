! Pointers, derived types and module variables, each changed by a region of its own.
module model
  implicit none
  type :: body
    real(8) :: mass
    real(8), allocatable :: path(:)
  end type
  integer :: steps = 1
  real(8) :: table(4) = 2
  !$omp declare target(steps)
contains
  subroutine advance()
    !$omp target map(tofrom: table)
    steps = steps + 1
    table(2) = table(2) * steps
    !$omp end target
    !$omp target update from(steps)
  end subroutine
end module

program kinds
  use model
  implicit none
  real(8), target :: cells(20)
  real(8), pointer :: window(:)
  real(8), allocatable :: scratch(:)
  type(body) :: moon
  cells = 1; window => cells(5:12)
  allocate(moon%path(6), scratch(3))
  moon%mass = 3; moon%path = 0; scratch = 4
  !$omp target map(tofrom: window)
  window(2) = 9
  !$omp end target
  !$omp target map(tofrom: moon, moon%path)
  moon%path(4) = moon%mass
  moon%mass = 5
  !$omp end target
  !$omp target map(tofrom: scratch(2:3))
  scratch(3) = scratch(2) + 1
  !$omp end target
  call advance()
  print *, sum(cells), moon%mass, sum(moon%path), sum(scratch), steps, table(2)
end program
