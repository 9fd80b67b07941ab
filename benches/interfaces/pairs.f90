! Times a stream-ordered allocation of 64 KiB and its free, and uploads of 4 KiB and 64 MiB. It prints JSON.
program pairs
  use forebay
  use, intrinsic :: iso_fortran_env, only: int64, real64
  implicit none
  type(forebay_device) :: device
  type(forebay_stream) :: stream
  real(real64) :: pair, small, large
  integer :: pass

  call forebay_open(device)
  call forebay_create(stream, device)
  do pass = 1, 2
    pair = pair_ns(100000)
    small = upload_ns(512, 2000)
    large = upload_ns(8 * 1024 * 1024, 10)
  end do
  print '(3(a, f0.1), a)', '{"pair": ', pair, ', "4 KiB": ', small, ', "65536 KiB": ', large, '}'
  call forebay_destroy(stream)

contains

  real(real64) function now_ns()
    integer(int64) :: count, rate
    call system_clock(count, rate)
    now_ns = real(count, real64) * (1e9_real64 / real(rate, real64))
  end function

  real(real64) function pair_ns(repeats)
    integer, intent(in) :: repeats
    real(real64), pointer :: field(:, :, :)
    integer :: turn
    nullify (field)
    pair_ns = now_ns()
    do turn = 1, repeats
      call forebay_allocate(field, [32, 16, 16], stream)
      call forebay_deallocate(field, stream)
    end do
    pair_ns = (now_ns() - pair_ns) / repeats
  end function

  real(real64) function upload_ns(length, repeats)
    integer, intent(in) :: length, repeats
    real(real64), pointer :: near(:)
    real(real64), allocatable, target :: values(:)
    integer :: turn
    nullify (near)
    allocate (values(length), source=1.5_real64)
    call forebay_allocate(near, [length], stream)
    upload_ns = now_ns()
    do turn = 1, repeats
      call forebay_copy(near, values, stream)
      call forebay_synchronize(stream)
    end do
    upload_ns = (now_ns() - upload_ns) / repeats
    call forebay_deallocate(near, stream)
  end function
end program
