! Run under mpirun: from bricks with a periodic halo to pencils.
program exchange
  use, intrinsic :: iso_c_binding
  use mpi_f08
  use forebay_exchanges
  implicit none
  integer, parameter :: z = c_size_t
  integer(z), parameter :: n(3) = [9, 8, 7]
  type(c_ptr) :: ranks, plan
  type(forebay_tile) :: brick, pencil
  real(8), allocatable, target :: field(:, :, :), inner(:, :, :), lines(:, :, :)
  integer(z) :: low(3), high(3), i, j, k
  integer :: rank, count

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, count)
  call ok(forebay_ranks_create(MPI_COMM_WORLD%MPI_VAL, "host"//c_null_char, ranks))
  call ok(forebay_tile_cut(forebay_cut_brick, n, 1, count, rank, brick))
  low = forebay_tile_lower(brick, [1, 2, 3])
  high = forebay_tile_upper(brick, [1, 2, 3])

  allocate (field(low(1) - 1:high(1) + 1, low(2) - 1:high(2) + 1, low(3) - 1:high(3) + 1), source=-1d0)
  do concurrent(i=low(1):high(1), j=low(2):high(2), k=low(3):high(3))
    field(i, j, k) = value_at(i, j, k)
  end do
  call ok(forebay_exchange_halo(ranks, 8_z, 3_z, n, brick, spread(forebay_ghosts(1, 1), 1, 3), plan=plan))
  call ok(forebay_exchange_run(plan, c_loc(field), 8*size(field, kind=z), c_null_ptr, 0_z, c_null_ptr))
  call ok(forebay_exchange_destroy(plan))
  do concurrent(i=low(1) - 1:high(1) + 1, j=low(2) - 1:high(2) + 1, k=low(3) - 1:high(3) + 1)
    if (nint(field(i, j, k)) /= value_at(i, j, k)) error stop "a ghost cell is wrong"
  end do

  inner = field(low(1):high(1), low(2):high(2), low(3):high(3))
  call ok(forebay_tile_cut(forebay_cut_pencil, n, 2, count, rank, pencil))
  if (forebay_exchange_redistribute(ranks, 8_z, 3_z, n, 1_z, [forebay_tile_of(low, high, [1, 1, 2])], 1_z, [pencil], &
                                    plan=plan) == 0) error stop "a bad order was accepted"
  if (index(forebay_exchange_last_error(), "not an order") == 0) error stop "the message is wrong"
  call ok(forebay_exchange_redistribute(ranks, 8_z, 3_z, n, 1_z, [forebay_tile_of(low, high)], 1_z, [pencil], &
                                        forebay_exchange_options(route=forebay_route_all_to_all, share_among=1), plan))
  low = forebay_tile_lower(pencil, [1, 2, 3])
  high = forebay_tile_upper(pencil, [1, 2, 3])
  allocate (lines(n(2), low(3):high(3), low(1):high(1)))
  call ok(forebay_exchange_start(plan, c_loc(lines), 8*size(lines, kind=z), c_loc(inner), 8*size(inner, kind=z), c_null_ptr))
  call ok(forebay_exchange_finish(plan))
  do concurrent(i=low(1):high(1), j=1:n(2), k=low(3):high(3))
    if (nint(lines(j, k, i)) /= value_at(i, j, k)) error stop "a pencil is wrong"
  end do
  call ok(forebay_exchange_destroy(plan))
  call ok(forebay_ranks_destroy(ranks))
  call MPI_Finalize()

contains
  pure integer(z) function value_at(i, j, k)
    integer(z), intent(in) :: i, j, k
    value_at = sum(modulo([i, j, k] - 1, n)*[1, 100, 10000])
  end function

  subroutine ok(status)
    integer(c_int), intent(in) :: status
    if (status /= 0) error stop forebay_exchange_last_error()
  end subroutine
end program
