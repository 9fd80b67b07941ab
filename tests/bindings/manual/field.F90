! The block of docs/fortran.md.
program manual
  use forebay
  implicit none
  integer, parameter :: nx = 4, ny = 3, nz = 2
  type(forebay_device) :: device
  type(forebay_stream) :: stream
  type(forebay_pool) :: pool
  type(forebay_pool_stats) :: stats
  real(8) :: plane(nx + 2, ny + 2) = 1
  integer :: stat = -1

  block
#include "fortran/fortran.f90"
    if (stat /= FOREBAY_OK .or. associated(field)) error stop "the field was not allocated and freed"
  end block
  call forebay_find(pool, device, "default")
  call forebay_read_stats(pool, stats)
  if (stats%peak_live_bytes /= 8 * size(plane) * nz .or. stats%live_bytes /= 0) error stop "the pool disagrees"
  call forebay_destroy(stream)
end program
