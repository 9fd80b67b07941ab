! The Fortran module, on the host device. With an argument, it makes an error that has no `stat`.
#define REQUIRE(condition) call require(condition, __LINE__)

program arrays
  use, intrinsic :: iso_c_binding
  use, intrinsic :: iso_fortran_env
  use forebay
  implicit none
  type(forebay_device) :: device
  type(forebay_stream) :: stream
  type(forebay_pool) :: pool

  if (command_argument_count() > 0) call forebay_open(device, "abacus")
  call forebay_open(device, "host")
  call forebay_create(stream, device)
  call forebay_find(pool, device, "default")
  call every_rank_and_kind_is_allocated_filled_and_freed()
  call a_size_past_32_bits_is_exact()
  call mistakes_set_stat_and_change_nothing()
  call an_empty_array_is_associated()
  call pools_take_options_and_streams_are_adopted()
  REQUIRE(live_bytes(pool) == 0)
  call forebay_destroy(stream)

contains

  subroutine require(holds, line)
    logical, intent(in) :: holds
    integer, intent(in) :: line

    if (holds) return
    print *, "line", line, "is false; the last message is ", forebay_last_error()
    error stop
  end subroutine

  integer(int64) function live_bytes(of)
    type(forebay_pool), intent(in) :: of
    type(forebay_pool_stats) :: stats

    call forebay_read_stats(of, stats)
    live_bytes = stats%live_bytes
  end function

  subroutine every_rank_and_kind_is_allocated_filled_and_freed()
    integer(int8), pointer :: a(:) => null()
    integer(int16), pointer :: b(:, :) => null()
    integer(int32), pointer :: c(:, :, :) => null()
    integer(int64), pointer :: d(:, :, :, :) => null()
    real(real32), pointer :: e(:, :, :, :, :) => null()
    complex(real32), pointer :: f(:, :, :, :, :, :) => null()
    complex(real64), pointer :: g(:, :, :, :, :, :, :) => null()
    logical, pointer :: h(:) => null()
    type(forebay_allocation) :: found
    integer(int32) :: plane(2, 3)

    call forebay_allocate(a, [5], stream)
    call forebay_allocate(b, [2, 3], pool=pool)
    call forebay_allocate(c, [2, 3, 4], stream, pool, lower=[-1, 0, 5], name="third")
    call forebay_allocate(d, [2_int64, 3_int64, 4_int64, 5_int64], stream)
    call forebay_allocate(e, [1, 2, 3, 4, 5], stream)
    call forebay_allocate(f, [1, 2, 3, 4, 5, 6], stream)
    call forebay_allocate(g, [1, 2, 3, 4, 5, 6, 7], stream)
    call forebay_allocate(h, [3], stream)
    REQUIRE(all(lbound(c) == [-1, 0, 5]) .and. all(ubound(c) == [0, 2, 8]) .and. all(shape(g) == [1, 2, 3, 4, 5, 6, 7]))
    REQUIRE(live_bytes(pool) == 5 + 12 + 96 + 960 + 480 + 5760 + 80640 + 12)
    call forebay_fill(a, 1_int8, stream)
    call forebay_fill(b, 2_int16, stream)
    call forebay_fill(c, 3, stream)
    call forebay_fill(d, 4_int64, stream)
    call forebay_fill(e, 5.0, stream)
    call forebay_fill(f, (6.0, 7.0), stream)
    call forebay_fill(g, (8d0, 9d0), stream)
    call forebay_fill(h, .true., stream)
    call forebay_copy(c(:, :, 6), [1, 2, 3, 4, 5, 6], stream)
    call forebay_copy(plane, c(:, :, 6), stream)
    call forebay_synchronize(stream)
    REQUIRE(all(a == 1) .and. all(b == 2) .and. sum(c) == 75 .and. all(d == 4) .and. plane(2, 3) == 6 .and. all(h))
    REQUIRE(nint(sum(e)) == 600 .and. nint(aimag(sum(f))) == 5040 .and. nint(real(sum(g))) == 40320)
    call forebay_describe(c(0, 1, 7), found)
    REQUIRE(c_associated(found%base, c_loc(c)) .and. found%bytes == 96 .and. found%name == "third")
    REQUIRE(found%pool == "default" .and. found%space == FOREBAY_SPACE_DEVICE)
    call forebay_deallocate(a, stream)
    call forebay_deallocate(b)
    call forebay_deallocate(c, stream)
    call forebay_deallocate(d, stream)
    call forebay_deallocate(e, stream)
    call forebay_deallocate(f, stream)
    call forebay_deallocate(g, stream)
    call forebay_deallocate(h, stream)
    REQUIRE(.not. (associated(a) .or. associated(b) .or. associated(c) .or. associated(d)))
    REQUIRE(.not. (associated(e) .or. associated(f) .or. associated(g)))
  end subroutine

  ! The pages are never touched, but for the last.
  subroutine a_size_past_32_bits_is_exact()
    real(real64), pointer :: field(:, :, :) => null()
    integer(int8), pointer :: long(:) => null()
    integer(int8) :: last(1)

    call forebay_allocate(field, [1024, 9600, 120], stream)
    REQUIRE(live_bytes(pool) == 9437184000_int64)
    call forebay_deallocate(field, stream)
    call forebay_allocate(long, [5000000000_int64], stream)
    call forebay_fill(long(5000000000_int64:), 7_int8, stream)
    call forebay_copy(last, long(5000000000_int64:), stream)
    REQUIRE(size(long, kind=int64) == 5000000000_int64 .and. last(1) == 7)
    call forebay_deallocate(long, stream)
    call forebay_trim(pool)
  end subroutine

  subroutine mistakes_set_stat_and_change_nothing()
    real(real64), pointer :: x(:, :), alias(:, :)
    real(real64) :: own(3)
    type(forebay_stream) :: never_created
    integer :: stat

    nullify (x)
    call forebay_allocate(x, [2_int64**40, 2_int64**40], stream, stat=stat)
    REQUIRE(stat == FOREBAY_ERROR_ARGUMENT .and. index(forebay_last_error(), "overflows") > 0)
    call forebay_allocate(x, [2**28, 2**28], stream, stat=stat)
    REQUIRE(stat == FOREBAY_ERROR_OUT_OF_MEMORY)
    call forebay_allocate(x, [2], stream, stat=stat)
    REQUIRE(stat == FOREBAY_ERROR_ARGUMENT)
    call forebay_allocate(x, [2, 2], stream, name=repeat("n", 300), stat=stat)
    REQUIRE(stat == FOREBAY_ERROR_ARGUMENT .and. live_bytes(pool) == 0)
    call forebay_allocate(x, [2, 2], never_created, stat=stat)
    REQUIRE(stat == FOREBAY_ERROR_HANDLE .and. .not. associated(x))
    call forebay_deallocate(x, stat=stat)
    REQUIRE(stat == FOREBAY_ERROR_POINTER)
    call forebay_allocate(x, [3, 3], stream, stat=stat)
    REQUIRE(stat == FOREBAY_OK)
    call forebay_copy(own, x, stream, stat)
    REQUIRE(stat == FOREBAY_ERROR_ARGUMENT)
    call forebay_copy(own, x(1, :), stream, stat)
    REQUIRE(stat == FOREBAY_ERROR_ARGUMENT .and. index(forebay_last_error(), "contiguous") > 0)
    alias => x
    call forebay_deallocate(x, stream)
    call forebay_deallocate(alias, stream, stat)
    REQUIRE(stat == FOREBAY_ERROR_POINTER)
  end subroutine

  subroutine an_empty_array_is_associated()
    real(real32), pointer :: empty(:, :) => null()
    real(real32) :: none(0)

    call forebay_allocate(empty, [4, -2], stream, name="empty")
    REQUIRE(all(shape(empty) == [4, 0]) .and. associated(empty))
    call forebay_fill(empty, 1.0, stream)
    call forebay_copy(none, empty, stream)
    call forebay_deallocate(empty, stream)
    REQUIRE(.not. associated(empty))
  end subroutine

  subroutine pools_take_options_and_streams_are_adopted()
    type(forebay_pool) :: mapped
    type(forebay_stream) :: own, adopted
    type(forebay_allocation) :: found
    type(forebay_device_info) :: info
    integer(c_intptr_t) :: native
    integer, pointer :: x(:) => null()
    integer :: stat

    call forebay_create(mapped, device, "mapped", forebay_pool_options(space=FOREBAY_SPACE_FILE, limit=2**22), path=".")
    call forebay_create(own, device, mapped, FOREBAY_PRIORITY_HIGH)
    call forebay_native(stream, native)
    call forebay_adopt(adopted, device, native)
    call forebay_allocate(x, [2**21], own, stat=stat)
    REQUIRE(stat == FOREBAY_ERROR_OUT_OF_MEMORY)
    call forebay_allocate(x, [100], own)
    call forebay_follow(adopted, own)
    call forebay_use_on(x, adopted)
    call forebay_describe(x, found)
    REQUIRE(found%space == FOREBAY_SPACE_FILE .and. found%pool == "mapped")
    call forebay_deallocate(x, adopted)
    call forebay_synchronize(device)
    call forebay_destroy(adopted)
    call forebay_destroy(own)
    call forebay_destroy(mapped)
    REQUIRE(fb_device_describe(device%handle, info) == FOREBAY_OK)
    REQUIRE(logical(info%shares_host_memory) .and. info%name(1) == "h")
  end subroutine

end program
