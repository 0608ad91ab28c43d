! Explicit-shape dummy arguments. nx, ny and nz are 3, 5 and 7, which the compiler does not know.
module kernels
  implicit none
contains
  subroutine plain(a, b, c, nx, ny, nz)
    integer :: nx, ny, nz
    real(8) :: a(nx,ny,nz), b(nz,2,nx)
    real(8) :: c(nz,ny,nx)
    !$omp target
    a(1,2,3) = b(1,2,3) + c(1,2,3)
    !$omp end target
  end subroutine

  subroutine lower_bounds(a, b, c, nx, ny, nz)
    integer :: nx, ny, nz
    real(8) :: a(nx,0:ny,nz)
    real(8) :: b(-1:nx+2,-1:nz+2,2)
    real(8) :: c(0:ny-1,0:nz-1)
    !$omp target
    a(1,2,3) = b(1,2,1) + c(1,2)
    !$omp end target
  end subroutine

  subroutine alike(a, b, nx, ny)
    integer :: nx, ny
    real(8) :: a(nx,ny), b(ny,nx)
    !$omp target
    a(1,2) = b(1,2)
    !$omp end target
  end subroutine

  subroutine computed(a, b, c, nx, ny, nz)
    integer :: nx, nz
    integer(8) :: ny
    real(8) :: a(nx,max(1,nz))
    real(8) :: b(nx+1,nz)
    real(8) :: c(ny,nz)
    !$omp target
    a(1,2) = b(1,2) + c(1,2)
    !$omp end target
  end subroutine

  subroutine inner(s, nx, nz)
    integer :: nx, nz
    real(8) :: s(nx,nz)
    !$omp target
    s(1,2) = s(1,2) + 1
    !$omp end target
  end subroutine

  subroutine outer(a, nx, nz)
    integer :: nx, nz
    real(8) :: a(nx,nz)
    !$omp target data map(a)
    call inner(a, nx, nz)
    !$omp end target data
  end subroutine

  subroutine sections(a, b, n)
    integer :: n
    real(8) :: a(n), c(6)
    real(8), allocatable :: b(:)
    c = 0
    !$omp target map(a(2:n), b(1:n), c(1:6))
    a(2) = b(2) + c(2)
    !$omp end target
  end subroutine

  subroutine reshaped(s, nx, nz)
    integer :: nx, nz
    real(8) :: s(nx,nz)
    !$omp target data map(s)
    call inner(s, nx, nz)
    call inner(s, nz, nx)
    !$omp end target data
  end subroutine
end module

program shapes
  use kernels
  real(8) :: a(200), b(200), c(200)
  real(8), allocatable :: d(:)
  integer :: nx, ny, nz
  nx = 3 + command_argument_count(); ny = nx + 2; nz = nx + 4
  a = 1; b = 2; c = 3; d = b
  call plain(a, b, c, nx, ny, nz)
  call lower_bounds(a, b, c, nx, ny, nz)
  call alike(a, b, nx, ny)
  call computed(a, b, c, nx, int(ny, 8), nz)
  call outer(a, nx, nz)
  call sections(a, d, nx)
  call reshaped(a, nx, nz)
  print *, sum(a)
end program
