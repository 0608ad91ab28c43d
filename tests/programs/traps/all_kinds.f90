! Data of every kind, and arrays of several dimensions.
program main
  implicit none
  type pair
    real(8) :: x
    integer :: n
  end type
  type cell
    type(pair) :: inner(2)
    integer(1) :: tiny
    logical :: flag
    real(3) :: brain
    real(10) :: extended(2)
    character(len=3) :: word
    integer :: table(2, 3)
  end type
  type(cell) :: cells(2)
  type(pair), allocatable :: pairs(:)
  integer(1) :: bytes(2, 3)
  logical(1) :: flags(2)
  real(3) :: brains(2)
  real(2), allocatable :: halves(:)
  real(8), allocatable :: field(:, :, :)
  complex(8) :: z(2)
  integer :: i, j, last

  allocate(field(0:1, -1:1, 4), halves(2), pairs(3))
  pairs = pair(0.5, 1)
  last = 3
  field = 0
  halves = 1.5
  brains = 1.5
  cells(2)%extended = [1.5_10, 2.5_10]
  !$omp target map(cells, pairs, bytes, flags, brains, halves, field, z)
  do j = 1, last
    do i = 1, 2
      bytes(i, j) = int(-10 * i - j, 1)
      cells(2)%table(i, j) = 10 * i + j
      field(i - 1, j - 2, 4) = 10 * i + j
    end do
  end do
  pairs(3)%n = 7
  cells(2)%inner(2)%n = 8
  cells(2)%tiny = -3
  cells(2)%flag = .true.
  flags(1) = .false.
  flags(2) = .true.
  z(2) = (1, -2)
  brains(1) = brains(2)
  halves(1) = halves(2)
  !$omp end target
  print *, bytes(2, 3)
end program
