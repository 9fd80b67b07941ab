! The body of a module of procedures on arrays of FOREBAY_ELEMENT. The generic names of all such modules merge.
  use, intrinsic :: iso_c_binding
  use forebay_core
  implicit none
  private
  public :: forebay_allocate, forebay_deallocate, forebay_copy, forebay_fill

  interface forebay_allocate
    module procedure allocate_int64, allocate_int32
  end interface
  interface forebay_deallocate
    module procedure deallocate_array
  end interface
  interface forebay_copy
    module procedure copy_array
  end interface
  interface forebay_fill
    module procedure fill_array
  end interface

contains

  ! With `stream`, the memory may be used in its order. With only `pool`, it may be used at once.
  subroutine allocate_int64(array, extents, stream, pool, lower, name, stat)
    FOREBAY_ELEMENT, pointer, intent(inout) :: array(..)
    integer(c_int64_t), intent(in) :: extents(:)
    type(forebay_stream), intent(in), optional :: stream
    type(forebay_pool), intent(in), optional :: pool
    integer(c_int64_t), intent(in), optional :: lower(:)
    character(*), intent(in), optional :: name
    integer, intent(out), optional :: stat
    FOREBAY_ELEMENT, target, save :: nothing(1)
    FOREBAY_ELEMENT, pointer, contiguous :: flat(:)
    integer(c_int64_t) :: l(size(extents)), u(size(extents))
    type(c_ptr) :: memory

    if (is_refused(rank(array) < 1 .or. rank(array) > 7, "the array must have a rank from 1 to 7", stat)) return
    if (is_refused(size(extents) /= rank(array), "there must be one extent for each dimension", stat)) return
    l = 1
    if (present(lower)) then
      if (is_refused(size(lower) /= rank(array), "there must be one lower bound for each dimension", stat)) return
      l = lower
    end if
    if (is_refused(any(l > huge(l) - max(extents, 0_c_int64_t)), "an upper bound overflows", stat)) return
    u = l + max(extents, 0_c_int64_t) - 1
    if (.not. allocate_bytes(memory, storage_size(nothing, c_size_t) / 8, extents, stream, pool, name, stat)) return
    if (c_associated(memory)) then
      call c_f_pointer(memory, flat, [product(extents)])
    else
      flat => nothing
    end if
    select rank (array)
    rank (1)
      array(l(1):u(1)) => flat
    rank (2)
      array(l(1):u(1), l(2):u(2)) => flat
    rank (3)
      array(l(1):u(1), l(2):u(2), l(3):u(3)) => flat
    rank (4)
      array(l(1):u(1), l(2):u(2), l(3):u(3), l(4):u(4)) => flat
    rank (5)
      array(l(1):u(1), l(2):u(2), l(3):u(3), l(4):u(4), l(5):u(5)) => flat
    rank (6)
      array(l(1):u(1), l(2):u(2), l(3):u(3), l(4):u(4), l(5):u(5), l(6):u(6)) => flat
    rank (7)
      array(l(1):u(1), l(2):u(2), l(3):u(3), l(4):u(4), l(5):u(5), l(6):u(6), l(7):u(7)) => flat
    end select
  end subroutine

  subroutine allocate_int32(array, extents, stream, pool, lower, name, stat)
    FOREBAY_ELEMENT, pointer, intent(inout) :: array(..)
    integer(c_int32_t), intent(in) :: extents(:)
    type(forebay_stream), intent(in), optional :: stream
    type(forebay_pool), intent(in), optional :: pool
    integer(c_int32_t), intent(in), optional :: lower(:)
    character(*), intent(in), optional :: name
    integer, intent(out), optional :: stat

    if (present(lower)) then
      call allocate_int64(array, int(extents, c_int64_t), stream, pool, int(lower, c_int64_t), name, stat)
    else
      call allocate_int64(array, int(extents, c_int64_t), stream, pool, name=name, stat=stat)
    end if
  end subroutine

  ! With `stream`, it frees in that order. Without, it first waits for the device. The pointer is then null.
  subroutine deallocate_array(array, stream, stat)
    FOREBAY_ELEMENT, pointer, intent(inout) :: array(..)
    type(forebay_stream), intent(in), optional :: stream
    integer, intent(out), optional :: stat

    if (is_refused(.not. associated(array), "the array is not associated", stat, FOREBAY_ERROR_POINTER)) return
    if (is_refused(rank(array) < 1 .or. rank(array) > 7, "the array must have a rank from 1 to 7", stat)) return
    if (.not. free_bytes(forebay_address(array), stream, stat)) return
    select rank (array)
    rank (1)
      nullify (array)
    rank (2)
      nullify (array)
    rank (3)
      nullify (array)
    rank (4)
      nullify (array)
    rank (5)
      nullify (array)
    rank (6)
      nullify (array)
    rank (7)
      nullify (array)
    end select
  end subroutine

  ! Copies between contiguous arrays or sections with equally many elements, in whichever direction they call for.
  subroutine copy_array(to, from, stream, stat)
    FOREBAY_ELEMENT, target, intent(inout) :: to(..)
    FOREBAY_ELEMENT, target, intent(in) :: from(..)
    type(forebay_stream), intent(in) :: stream
    integer, intent(out), optional :: stat

    call copy_bytes(to, from, storage_size(to, c_size_t) / 8, stream, stat)
  end subroutine

  subroutine fill_array(array, value, stream, stat)
    FOREBAY_ELEMENT, target, intent(inout) :: array(..)
    FOREBAY_ELEMENT, target, intent(in) :: value
    type(forebay_stream), intent(in) :: stream
    integer, intent(out), optional :: stat

    call fill_bytes(array, value, storage_size(value, c_size_t) / 8, stream, stat)
  end subroutine

#undef FOREBAY_ELEMENT
