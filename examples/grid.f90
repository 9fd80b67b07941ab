! Sets one plane of a grid on the device, and fetches it.
!   gfortran $(pkg-config --variable=fortran_source forebay) grid.f90 $(pkg-config --libs forebay)
program grid
  use forebay
  implicit none
  type(forebay_device) :: device
  type(forebay_stream) :: stream
  double precision, pointer :: field(:, :, :) => null()
  double precision :: plane(0:65, 0:65)
  integer :: stat

  call forebay_open(device)
  call forebay_create(stream, device)
  call forebay_allocate(field, [66, 66, 64], stream, lower=[0, 0, 1], name="field", stat=stat)
  if (stat /= FOREBAY_OK) error stop forebay_last_error()

  call forebay_fill(field, 0d0, stream)
  call forebay_fill(field(:, :, 7), 1.5d0, stream)
  call forebay_copy(plane, field(:, :, 7), stream)
  call forebay_deallocate(field, stream)
  call forebay_destroy(stream)

  print *, "the plane sums to", sum(plane)
  if (nint(sum(plane)) /= 6534) error stop
end program
