! Kernels in the style of a weather code. Each macro makes one edit.
module weather
  implicit none
  integer, parameter :: halo = 2
  integer :: nx, nz
  real(8) :: dx, dz
  real(8), allocatable :: density(:), theta(:)
contains
  subroutine fluxes(state, flux, dt)
    real(8), intent(in) :: state(1 - halo:nx + halo, nz)
    real(8), intent(out) :: flux(0:nx, nz)
    real(8), intent(in) :: dt
#if defined(PRIVATE) || defined(HOISTED)
    real(8) :: extra
#endif
#ifdef RENAMED
#define values points
#endif
    real(8) :: values(2), mean, damping
    integer :: i, k
    damping = dx / dt
#ifdef HOISTED
    extra = damping
#endif
#ifdef PRIVATE
    !$omp target teams distribute parallel do collapse(2) private(extra, values, mean)
#else
    !$omp target teams distribute parallel do collapse(2) private(values, mean)
#endif
    do k = 1, nz
      do i = 0, nx
#ifdef PRIVATE
        flux(i, k) = damping
        extra = theta(k + PRIVATE)
#endif
        values(1) = state(i, k)
        values(2) = state(i + 1, k)
        mean = (values(1) + values(2)) / 2
#if defined(PRIVATE)
        flux(i, k) = (mean + density(k)) / extra - damping
#elif defined(HOISTED)
        flux(i, k) = (mean + density(k)) / theta(k) - extra
#elif defined(SWAPPED)
        flux(i, k) = (mean + theta(k)) / density(k) - damping
#elif defined(NEW_INPUT)
        flux(i, k) = (mean + density(k)) / theta(k) - damping * dz
#else
        flux(i, k) = (mean + density(k)) / theta(k) - damping
#endif
      end do
    end do
  end subroutine
end module

program stencil
  use weather
  implicit none
  type cell
    real(8) :: corners(-1:0, 2)
  end type
  type mesh
    real(8), allocatable :: mass(:, :)
  end type
  type(cell) :: cells(2, 0:1)
  type(mesh) :: grid
  real(3), allocatable :: coarse(:)
  real(8), allocatable :: state(:, :), flux(:, :), a(:), b(:)
  integer :: i
  nx = 4; nz = 3; dx = 0.5; dz = 0.25
  allocate(state(1 - halo:nx + halo, nz), flux(0:nx, nz), density(0:nz + 1), theta(0:nz + 1))
  state = reshape([(i * i, i = 1, size(state))], shape(state))
  density = [(3 + i, i = 0, nz + 1)]
  theta = 2 * density
  flux = 0
  !$omp target data map(to: state) map(tofrom: flux)
  call fluxes(state, flux, 0.125d0)
  !$omp end target data

  a = density; b = theta
  call subtract(size(a), a, b)

  cells = cell(0)
  allocate(grid%mass(-1:0, 2), coarse(2))
  !$omp target map(cells) map(from: grid%mass, coarse)
  grid%mass(0, 2) = 1
#ifdef SWAPPED
  grid%mass(0, 2) = 2
  cells(2, 1)%corners(-1, 2) = 2
#else
  cells(2, 1)%corners(-1, 2) = 1
#endif
  !$omp end target
  print *, sum(flux), sum(a), cells(2, 1)%corners
contains
  ! This is inlined, and the optimiser then drops the arrays from both lists of the kernel's parameters.
  subroutine subtract(n, x, y)
    integer :: n, j
    real(8) :: x(n), y(n), p, q, r
    !$omp target teams distribute parallel do private(p, q, r)
    do j = 1, n
#if defined(SWAPPED)
      p = y(j); q = x(j); r = p - q; y(j) = r
#elif defined(PRIVATE)
      q = y(j); p = x(j); r = p - q; x(j) = r
#else
      p = x(j); q = y(j); r = p - q; x(j) = r
#endif
    end do
  end subroutine
end program
