! The arrays of a nested derived type, mapped in several ways.
program components
  implicit none
  type fields_t
    real(8), allocatable :: salt(:,:), heat(:)
    real(4) :: corners(3,2)
  end type
  type model
    type(fields_t) :: fields
    real(8), allocatable :: top(:)
  end type
  type(model) :: m

  allocate(m%fields%salt(4,3), m%fields%heat(5), m%top(7))
  m%fields%salt = 0; m%fields%heat = 1; m%fields%corners = 2; m%top = 3
  call step(m)
  print *, sum(m%fields%salt), sum(m%fields%corners)
contains
  subroutine step(m)
    type(model) :: m
    integer :: i

    !$omp target map(tofrom: m%fields%salt)
    do i = 1, 4
      m%fields%salt(i,2) = i
    end do
    !$omp end target

    !$omp target enter data map(to: m%fields%salt, m%fields%heat, m%top)
    !$omp target
    do i = 1, 4
      m%fields%salt(i,3) = m%fields%heat(i) + m%top(i)
    end do
    !$omp end target
    !$omp target exit data map(from: m%fields%salt, m%fields%heat, m%top)

    !$omp target map(tofrom: m%fields%corners)
    m%fields%corners(1,2) = 4
    !$omp end target

    call mix(m%fields)
  end subroutine

  subroutine mix(f)
    type(fields_t) :: f
    !$omp target map(tofrom: f)
    f%salt(1,1) = f%heat(1)
    !$omp end target
  end subroutine
end program
