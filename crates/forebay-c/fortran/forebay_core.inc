! Handles, and all that does not depend on the type of an array's elements.
module forebay_core
  use, intrinsic :: iso_c_binding
  use forebay_c
  implicit none
  private :: text_of, report, is_unusable, create_stream, create_pool, destroy_stream, destroy_pool
  private :: synchronize_stream, synchronize_device

  ! Each `handle` is that of the C interface.
  type :: forebay_device
    type(c_ptr) :: handle = c_null_ptr
  end type
  type :: forebay_stream
    type(c_ptr) :: handle = c_null_ptr
  end type
  type :: forebay_pool
    type(c_ptr) :: handle = c_null_ptr
  end type

  ! The allocation that an array or an element lies in.
  type :: forebay_allocation
    type(c_ptr) :: base = c_null_ptr
    integer(c_int64_t) :: bytes = 0
    integer :: space = 0
    character(:), allocatable :: pool, name
  end type

  interface forebay_create
    module procedure create_stream, create_pool
  end interface
  interface forebay_destroy
    module procedure destroy_stream, destroy_pool
  end interface
  interface forebay_synchronize
    module procedure synchronize_stream, synchronize_device
  end interface

contains

  function text_of(characters) result(text)
    character(kind=c_char), intent(in) :: characters(*)
    character(:), allocatable :: text
    integer :: length

    length = 0
    do while (characters(length + 1) /= c_null_char)
      length = length + 1
    end do
    allocate (character(length) :: text)
    text = transfer(characters(:length), text)
  end function

  ! Why this thread's last failed call failed.
  function forebay_last_error() result(message)
    character(:), allocatable :: message
    character(kind=c_char), pointer, contiguous :: characters(:)

    call c_f_pointer(fb_last_error(), characters, [huge(0)])
    message = text_of(characters)
  end function

  subroutine report(status, stat)
    integer(c_int32_t), intent(in) :: status
    integer, intent(out), optional :: stat
    character(:), allocatable :: message

    if (present(stat)) then
      stat = status
    else if (status /= FOREBAY_OK) then
      message = "forebay: "//forebay_last_error()
      error stop message
    end if
  end subroutine

  logical function is_refused(is_wrong, message, stat, code)
    logical, intent(in) :: is_wrong
    character(*), intent(in) :: message
    integer, intent(out), optional :: stat
    integer, intent(in), optional :: code
    integer(c_int32_t) :: status

    status = FOREBAY_ERROR_ARGUMENT
    if (present(code)) status = code
    is_refused = is_wrong
    if (is_wrong) call report(fb_set_error(status, message//c_null_char), stat)
  end function

  ! Where an array or an element begins, or null if it is empty.
  type(c_ptr) function forebay_address(array)
    type(*), target, intent(in) :: array(..)

    forebay_address = c_null_ptr
    if (size(array, kind=c_size_t) > 0) forebay_address = c_loc(array)
  end function

  ! Without a name, the device in FOREBAY_DEVICE or else the best.
  subroutine forebay_open(device, name, stat)
    type(forebay_device), intent(out) :: device
    character(*), intent(in), optional :: name
    integer, intent(out), optional :: stat

    if (present(name)) then
      call report(fb_device_open(trim(name)//c_null_char, device%handle), stat)
    else
      call report(fb_device_open(device=device%handle), stat)
    end if
  end subroutine

  subroutine create_stream(stream, device, pool, priority, stat)
    type(forebay_stream), intent(out) :: stream
    type(forebay_device), intent(in) :: device
    type(forebay_pool), intent(in), optional :: pool
    integer, intent(in), optional :: priority
    integer, intent(out), optional :: stat
    type(forebay_pool) :: own
    integer(c_int32_t) :: chosen

    chosen = FOREBAY_PRIORITY_NORMAL
    if (present(priority)) chosen = priority
    if (present(pool)) then
      if (is_refused(.not. c_associated(pool%handle), "the pool handle is null", stat, FOREBAY_ERROR_HANDLE)) return
      own = pool
    end if
    call report(fb_stream_create_with(device%handle, chosen, own%handle, stream%handle), stat)
  end subroutine

  ! `native` is a stream as CUDA Fortran and OpenACC have it, and must outlive the result.
  subroutine forebay_adopt(stream, device, native, stat)
    type(forebay_stream), intent(out) :: stream
    type(forebay_device), intent(in) :: device
    integer(c_intptr_t), intent(in) :: native
    integer, intent(out), optional :: stat

    call report(fb_stream_adopt(device%handle, transfer(native, c_null_ptr), stream%handle), stat)
  end subroutine

  subroutine forebay_native(stream, native, stat)
    type(forebay_stream), intent(in) :: stream
    integer(c_intptr_t), intent(out) :: native
    integer, intent(out), optional :: stat
    type(c_ptr) :: handle

    handle = c_null_ptr
    call report(fb_stream_native(stream%handle, handle), stat)
    native = transfer(handle, native)
  end subroutine

  subroutine destroy_stream(stream, stat)
    type(forebay_stream), intent(inout) :: stream
    integer, intent(out), optional :: stat
    integer(c_int32_t) :: status

    status = fb_stream_destroy(stream%handle)
    if (status == FOREBAY_OK) stream%handle = c_null_ptr
    call report(status, stat)
  end subroutine

  subroutine forebay_follow(stream, other, stat)
    type(forebay_stream), intent(in) :: stream, other
    integer, intent(out), optional :: stat

    call report(fb_stream_follow(stream%handle, other%handle), stat)
  end subroutine

  subroutine synchronize_stream(stream, stat)
    type(forebay_stream), intent(in) :: stream
    integer, intent(out), optional :: stat

    call report(fb_stream_synchronize(stream%handle), stat)
  end subroutine

  subroutine synchronize_device(device, stat)
    type(forebay_device), intent(in) :: device
    integer, intent(out), optional :: stat

    call report(fb_device_synchronize(device%handle), stat)
  end subroutine

  subroutine forebay_find(pool, device, name, stat)
    type(forebay_pool), intent(out) :: pool
    type(forebay_device), intent(in) :: device
    character(*), intent(in) :: name
    integer, intent(out), optional :: stat

    call report(fb_pool_find(device%handle, trim(name)//c_null_char, pool%handle), stat)
  end subroutine

  ! `path` is the folder of FOREBAY_SPACE_FILE, or the segment's name of FOREBAY_SPACE_SHARED.
  subroutine create_pool(pool, device, name, options, path, stat)
    type(forebay_pool), intent(out) :: pool
    type(forebay_device), intent(in) :: device
    character(*), intent(in) :: name
    type(forebay_pool_options), intent(in), optional :: options
    character(*), intent(in), optional :: path
    integer, intent(out), optional :: stat
    type(forebay_pool_options) :: chosen
    character(:, kind=c_char), allocatable, target :: terminated

    if (present(options)) chosen = options
    if (present(path)) then
      terminated = trim(path)//c_null_char
      chosen%path = c_loc(terminated)
    end if
    call report(fb_pool_create(device%handle, trim(name)//c_null_char, chosen, pool%handle), stat)
  end subroutine

  subroutine destroy_pool(pool, stat)
    type(forebay_pool), intent(inout) :: pool
    integer, intent(out), optional :: stat
    integer(c_int32_t) :: status

    status = fb_pool_destroy(pool%handle)
    if (status == FOREBAY_OK) pool%handle = c_null_ptr
    call report(status, stat)
  end subroutine

  subroutine forebay_read_stats(pool, stats, stat)
    type(forebay_pool), intent(in) :: pool
    type(forebay_pool_stats), intent(out) :: stats
    integer, intent(out), optional :: stat

    call report(fb_pool_read_stats(pool%handle, stats), stat)
  end subroutine

  ! Gives all idle memory back.
  subroutine forebay_trim(pool, stat)
    type(forebay_pool), intent(in) :: pool
    integer, intent(out), optional :: stat

    call report(fb_pool_trim(pool%handle, 0_c_int64_t), stat)
  end subroutine

  ! Declares that your own work on `stream` uses the array, so that its free covers that stream too.
  subroutine forebay_use_on(array, stream, stat)
    type(*), target, intent(in) :: array(..)
    type(forebay_stream), intent(in) :: stream
    integer, intent(out), optional :: stat

    call report(fb_use_on(stream%handle, forebay_address(array)), stat)
  end subroutine

  subroutine forebay_describe(array, allocation, stat)
    type(*), target, intent(in) :: array(..)
    type(forebay_allocation), intent(out) :: allocation
    integer, intent(out), optional :: stat
    type(forebay_pointer_info) :: info
    integer(c_int32_t) :: status

    status = fb_describe(forebay_address(array), info)
    if (status == FOREBAY_OK) then
      allocation%base = info%base
      allocation%bytes = info%bytes
      allocation%space = info%space
      allocation%pool = text_of(info%pool)
      allocation%name = text_of(info%name)
    end if
    call report(status, stat)
  end subroutine

  logical function allocate_bytes(memory, element_bytes, extents, stream, pool, name, stat) result(has_succeeded)
    type(c_ptr), intent(out) :: memory
    integer(c_size_t), intent(in) :: element_bytes
    integer(c_int64_t), intent(in) :: extents(:)
    type(forebay_stream), intent(in), optional :: stream
    type(forebay_pool), intent(in), optional :: pool
    character(*), intent(in), optional :: name
    integer, intent(out), optional :: stat
    integer(c_size_t) :: bytes
    integer(c_int32_t) :: status

    has_succeeded = .false.
    if (is_refused(.not. (present(stream) .or. present(pool)), "give a stream, a pool or both", stat)) return
    status = fb_array_bytes(element_bytes, extents, size(extents, kind=c_size_t), bytes)
    if (status == FOREBAY_OK) then
      if (.not. present(pool)) then
        status = fb_alloc(stream%handle, bytes, memory)
      else if (present(stream)) then
        status = fb_alloc_from(pool%handle, stream%handle, bytes, memory)
      else
        status = fb_alloc_now(pool%handle, bytes, memory)
      end if
    end if
    if (status == FOREBAY_OK .and. present(name)) then
      status = fb_set_name(memory, trim(name)//c_null_char)
      if (status /= FOREBAY_OK) has_succeeded = free_bytes(memory, stream, stat)
    end if
    has_succeeded = status == FOREBAY_OK
    call report(status, stat)
  end function

  logical function free_bytes(memory, stream, stat) result(has_succeeded)
    type(c_ptr), intent(in) :: memory
    type(forebay_stream), intent(in), optional :: stream
    integer, intent(out), optional :: stat
    integer(c_int32_t) :: status

    if (present(stream)) then
      status = fb_free(stream%handle, memory)
    else
      status = fb_free_now(memory)
    end if
    has_succeeded = status == FOREBAY_OK
    call report(status, stat)
  end function

  ! The compiler would pack a strided section on the host, which cannot read device memory.
  logical function is_unusable(array, stat)
    type(*), intent(in) :: array(..)
    integer, intent(out), optional :: stat

    is_unusable = is_refused(any(shape(array, c_int64_t) < 0), "an array has an assumed size; give a section of it", stat)
    if (is_unusable .or. size(array, kind=c_size_t) == 0) return
    is_unusable = is_refused(.not. is_contiguous(array), "an array is not contiguous", stat)
  end function

  subroutine copy_bytes(to, from, element_bytes, stream, stat)
    type(*), target, intent(inout) :: to(..)
    type(*), target, intent(in) :: from(..)
    integer(c_size_t), intent(in) :: element_bytes
    type(forebay_stream), intent(in) :: stream
    integer, intent(out), optional :: stat
    integer(c_size_t) :: count

    if (is_unusable(to, stat)) return
    if (is_unusable(from, stat)) return
    count = size(to, kind=c_size_t)
    if (is_refused(count /= size(from, kind=c_size_t), "the arrays' sizes differ", stat)) return
    call report(fb_copy(stream%handle, forebay_address(to), forebay_address(from), count * element_bytes), stat)
  end subroutine

  subroutine fill_bytes(array, value, element_bytes, stream, stat)
    type(*), target, intent(inout) :: array(..)
    type(*), target, intent(in) :: value
    integer(c_size_t), intent(in) :: element_bytes
    type(forebay_stream), intent(in) :: stream
    integer, intent(out), optional :: stat

    if (is_unusable(array, stat)) return
    call report(fb_fill(stream%handle, forebay_address(array), c_loc(value), element_bytes, size(array, kind=c_size_t)), stat)
  end subroutine

end module
