! The exchange for Fortran. Each function returns a status, and is the one of its name in forebay_exchange.h.
! Indices and axes count from 1, ranks from 0, and the first axis is the fastest unless an order says otherwise.
module forebay_exchanges
  use, intrinsic :: iso_c_binding
  implicit none
  private

  integer, parameter :: z = c_size_t
  integer(c_int), parameter, public :: forebay_route_default = 0, forebay_route_pairwise = 1, &
    forebay_route_all_to_all = 2, forebay_route_nccl = 3
  integer(c_int), parameter, public :: forebay_cut_slab = 0, forebay_cut_pencil = 1, forebay_cut_brick = 2

  ! Make one by forebay_tile_of or forebay_tile_cut, and read it by forebay_tile_lower and forebay_tile_upper.
  type, bind(c), public :: forebay_tile
    integer(z) :: start(12) = 0, end(12) = 0, order(12) = 0
  end type
  type, bind(c), public :: forebay_ghosts
    integer(z) :: width = 0
    integer(c_int) :: is_periodic = 0
  end type
  type, bind(c), public :: forebay_exchange_options
    integer(c_int) :: route = 0
    integer(z) :: share_among = 0, count_limit = 0
  end type

  public :: forebay_exchange_last_error, forebay_tile_of, forebay_tile_cut, forebay_tile_lower, forebay_tile_upper
  public :: forebay_ranks_create, forebay_ranks_destroy, forebay_ranks_alloc, forebay_ranks_free
  public :: forebay_ranks_start_timers, forebay_ranks_stop_timers
  public :: forebay_exchange_redistribute, forebay_exchange_all_to_all, forebay_exchange_halo, forebay_exchange_destroy
  public :: forebay_exchange_bytes, forebay_exchange_run, forebay_exchange_start, forebay_exchange_progress
  public :: forebay_exchange_finish

  ! Each is written out: through an abstract interface, gfortran 12 passed handles wrongly.
  interface
    type(c_ptr) function c_last_error() bind(c, name="forebay_exchange_last_error")
      import
    end function
    integer(z) function strlen(text) bind(c)
      import
      type(c_ptr), value :: text
    end function
    integer(c_int) function c_tile_cut(cut, axes, shape, axis, ranks, rank, tile) bind(c, name="forebay_tile_cut")
      import
      integer(c_int), value :: cut
      integer(z), value :: axes, axis, ranks, rank
      integer(z), intent(in) :: shape(*)
      type(forebay_tile), intent(inout) :: tile
    end function
    ! `communicator` is an integer handle: MPI_VAL of an mpi_f08 one. Strings end in c_null_char.
    integer(c_int) function forebay_ranks_create(communicator, device, ranks) bind(c, name="forebay_ranks_create_f")
      import
      integer(c_int), value :: communicator
      character(kind=c_char), intent(in), optional :: device(*)
      type(c_ptr), intent(inout) :: ranks
    end function
    integer(c_int) function forebay_ranks_alloc(ranks, bytes, pointer) bind(c)
      import
      type(c_ptr), value :: ranks
      integer(z), value :: bytes
      type(c_ptr), intent(inout) :: pointer
    end function
    integer(c_int) function forebay_ranks_stop_timers(ranks, timeline_path) bind(c)
      import
      type(c_ptr), value :: ranks
      character(kind=c_char), intent(in) :: timeline_path(*)
    end function
    integer(c_int) function forebay_exchange_redistribute(ranks, element_bytes, axes, shape, from_count, from, &
                                                          to_count, to, options, plan) bind(c)
      import
      type(c_ptr), value :: ranks
      integer(z), value :: element_bytes, axes, from_count, to_count
      integer(z), intent(in) :: shape(*)
      type(forebay_tile), intent(in) :: from(*), to(*)
      type(forebay_exchange_options), intent(in), optional :: options
      type(c_ptr), intent(inout) :: plan
    end function
    integer(c_int) function forebay_exchange_all_to_all(ranks, element_bytes, rank_count, counts, received, options, &
                                                        plan) bind(c)
      import
      type(c_ptr), value :: ranks
      integer(z), value :: element_bytes, rank_count
      integer(z), intent(in) :: counts(*)
      integer(z), intent(inout), optional :: received(*)
      type(forebay_exchange_options), intent(in), optional :: options
      type(c_ptr), intent(inout) :: plan
    end function
    integer(c_int) function forebay_exchange_halo(ranks, element_bytes, axes, shape, tile, ghosts, options, plan) bind(c)
      import
      type(c_ptr), value :: ranks
      integer(z), value :: element_bytes, axes
      integer(z), intent(in) :: shape(*)
      type(forebay_tile), intent(in) :: tile
      type(forebay_ghosts), intent(in) :: ghosts(*)
      type(forebay_exchange_options), intent(in), optional :: options
      type(c_ptr), intent(inout) :: plan
    end function
    integer(c_int) function forebay_exchange_bytes(plan, output_bytes, input_bytes) bind(c)
      import
      type(c_ptr), value :: plan
      integer(z), intent(inout) :: output_bytes, input_bytes
    end function
    integer(c_int) function forebay_exchange_progress(plan, has_ended) bind(c)
      import
      type(c_ptr), value :: plan
      integer(c_int), intent(inout) :: has_ended
    end function
    integer(c_int) function forebay_ranks_destroy(ranks) bind(c)
      import
      type(c_ptr), value :: ranks
    end function
    integer(c_int) function forebay_ranks_free(pointer) bind(c)
      import
      type(c_ptr), value :: pointer
    end function
    integer(c_int) function forebay_ranks_start_timers(ranks) bind(c)
      import
      type(c_ptr), value :: ranks
    end function
    integer(c_int) function forebay_exchange_destroy(plan) bind(c)
      import
      type(c_ptr), value :: plan
    end function
    integer(c_int) function forebay_exchange_finish(plan) bind(c)
      import
      type(c_ptr), value :: plan
    end function
    integer(c_int) function forebay_exchange_run(plan, output, output_bytes, input, input_bytes, stream) bind(c)
      import
      type(c_ptr), value :: plan, output, input, stream
      integer(z), value :: output_bytes, input_bytes
    end function
    integer(c_int) function forebay_exchange_start(plan, output, output_bytes, input, input_bytes, stream) bind(c)
      import
      type(c_ptr), value :: plan, output, input, stream
      integer(z), value :: output_bytes, input_bytes
    end function
  end interface

contains

  function forebay_exchange_last_error() result(message)
    character(:), allocatable :: message
    character(kind=c_char), pointer :: letters(:)
    call c_f_pointer(c_last_error(), letters, [strlen(c_last_error())])
    allocate (character(size(letters)) :: message)
    message = transfer(letters, message)
  end function

  ! The indices lower(i) to upper(i) on each axis. `order` has the axes as they lie in memory, fastest first.
  type(forebay_tile) function forebay_tile_of(lower, upper, order) result(tile)
    integer(z), intent(in) :: lower(:), upper(:)
    integer, intent(in), optional :: order(:)
    integer :: axes, axis
    axes = min(size(lower), size(upper), size(tile%start))
    tile%start(:axes) = lower(:axes) - 1
    tile%end(:axes) = upper(:axes)
    tile%order(:axes) = [(axes - axis, axis=1, axes)]
    if (present(order)) then
      ! An order of the wrong length stays invalid, for the plan to refuse.
      tile%order = -1
      if (size(order) == axes) tile%order(:axes) = order(axes:1:-1) - 1
    end if
  end function

  ! A pencil has `axis` fastest and the others after it in turn, as in XYZ, YZX and ZXY.
  integer(c_int) function forebay_tile_cut(cut, shape, axis, ranks, rank, tile) result(status)
    integer(c_int), intent(in) :: cut
    integer(z), intent(in) :: shape(:)
    integer, intent(in) :: axis, ranks, rank
    type(forebay_tile), intent(inout) :: tile
    integer(z) :: reversed(size(shape))
    integer :: n
    ! It is C's cut of the array whose axes are reversed.
    n = size(shape)
    reversed = shape(n:1:-1)
    status = c_tile_cut(cut, int(n, z), reversed, int(n - axis, z), int(ranks, z), int(rank, z), tile)
    if (status /= 0) return
    tile%start(:n) = tile%start(n:1:-1)
    tile%end(:n) = tile%end(n:1:-1)
    tile%order(:n) = n - 1 - tile%order(:n)
  end function

  elemental integer(z) function forebay_tile_lower(tile, axis)
    type(forebay_tile), intent(in) :: tile
    integer, intent(in) :: axis
    forebay_tile_lower = tile%start(axis) + 1
  end function

  elemental integer(z) function forebay_tile_upper(tile, axis)
    type(forebay_tile), intent(in) :: tile
    integer, intent(in) :: axis
    forebay_tile_upper = tile%end(axis)
  end function
end module
