! All of forebay.h, with fb_ in place of forebay_ in the functions' names. It is generated; do not edit it.
! A pointer that may be null is an optional argument, and a callback is a type(c_funptr).
module forebay_c
  use, intrinsic :: iso_c_binding
  implicit none
  integer(c_int32_t), parameter :: FOREBAY_NAME_BYTES = 256
  integer(c_int32_t), parameter :: FOREBAY_OK = 0
  integer(c_int32_t), parameter :: FOREBAY_ERROR_ARGUMENT = 1
  integer(c_int32_t), parameter :: FOREBAY_ERROR_OUT_OF_MEMORY = 2
  integer(c_int32_t), parameter :: FOREBAY_ERROR_HANDLE = 3
  integer(c_int32_t), parameter :: FOREBAY_ERROR_POINTER = 4
  integer(c_int32_t), parameter :: FOREBAY_ERROR_BOUNDS = 5
  integer(c_int32_t), parameter :: FOREBAY_ERROR_UNAVAILABLE = 6
  integer(c_int32_t), parameter :: FOREBAY_ERROR_UNSUPPORTED = 7
  integer(c_int32_t), parameter :: FOREBAY_ERROR_WRONG_DEVICE = 8
  integer(c_int32_t), parameter :: FOREBAY_ERROR_TIMEOUT = 9
  integer(c_int32_t), parameter :: FOREBAY_ERROR_CAPTURE = 10
  integer(c_int32_t), parameter :: FOREBAY_ERROR_COMPILE = 11
  integer(c_int32_t), parameter :: FOREBAY_ERROR_KERNEL = 12
  integer(c_int32_t), parameter :: FOREBAY_ERROR_FAULT = 13
  integer(c_int32_t), parameter :: FOREBAY_ERROR_FORBIDDEN = 14
  integer(c_int32_t), parameter :: FOREBAY_ERROR_FILE = 15
  integer(c_int32_t), parameter :: FOREBAY_ERROR_DRIVER = 16
  integer(c_int32_t), parameter :: FOREBAY_ERROR_CALLBACK = 17
  integer(c_int32_t), parameter :: FOREBAY_ERROR_INTERNAL = 18
  integer(c_int32_t), parameter :: FOREBAY_ERROR_CORRUPTED = 19
  integer(c_int32_t), parameter :: FOREBAY_PRIORITY_NORMAL = 0
  integer(c_int32_t), parameter :: FOREBAY_PRIORITY_LOW = 1
  integer(c_int32_t), parameter :: FOREBAY_PRIORITY_HIGH = 2
  integer(c_int32_t), parameter :: FOREBAY_SPACE_DEVICE = 0
  integer(c_int32_t), parameter :: FOREBAY_SPACE_PINNED = 1
  integer(c_int32_t), parameter :: FOREBAY_SPACE_MANAGED = 2
  integer(c_int32_t), parameter :: FOREBAY_SPACE_HOST = 3
  integer(c_int32_t), parameter :: FOREBAY_SPACE_FILE = 4
  integer(c_int32_t), parameter :: FOREBAY_SPACE_SHARED = 5
  integer(c_int32_t), parameter :: FOREBAY_SPACE_LENT = 6
  integer(c_int32_t), parameter :: FOREBAY_MEMORY_DEVICE = 0
  integer(c_int32_t), parameter :: FOREBAY_MEMORY_PINNED = 1
  integer(c_int32_t), parameter :: FOREBAY_MEMORY_MANAGED = 2
  integer(c_int32_t), parameter :: FOREBAY_MEMORY_PAGEABLE = 3
  integer(c_int32_t), parameter :: FOREBAY_COHERENCE_ANY = 0
  integer(c_int32_t), parameter :: FOREBAY_COHERENCE_COARSE = 1
  integer(c_int32_t), parameter :: FOREBAY_COHERENCE_FINE = 2
  integer(c_int32_t), parameter :: FOREBAY_TRACK_NAMED = 0
  integer(c_int32_t), parameter :: FOREBAY_TRACK_BLOCKS = 1
  integer(c_int32_t), parameter :: FOREBAY_TRACK_BACKTRACES = 2
  integer(c_int32_t), parameter :: FOREBAY_ON_HOST = 0
  integer(c_int32_t), parameter :: FOREBAY_ON_DEVICE = 1
  integer(c_int32_t), parameter :: FOREBAY_ADVICE_READ_MOSTLY = 0
  integer(c_int32_t), parameter :: FOREBAY_ADVICE_PREFERRED_LOCATION = 1
  integer(c_int32_t), parameter :: FOREBAY_ADVICE_ACCESSED_BY = 2
  integer(c_int32_t), parameter :: FOREBAY_ARGUMENT_VALUE = 0
  integer(c_int32_t), parameter :: FOREBAY_ARGUMENT_READ = 1
  integer(c_int32_t), parameter :: FOREBAY_ARGUMENT_WRITE = 2
  integer(c_int32_t), parameter :: FOREBAY_ARGUMENT_INDIRECT = 3
  integer(c_int32_t), parameter :: FOREBAY_ARGUMENT_CONSTANT = 4
  integer(c_int32_t), parameter :: FOREBAY_ARGUMENT_LOG = 5
  integer(c_int32_t), parameter :: FOREBAY_ARGUMENT_JOB_LOG = 6
  integer(c_int32_t), parameter :: FOREBAY_ROLE_BOTH = 0
  integer(c_int32_t), parameter :: FOREBAY_ROLE_INPUT = 1
  integer(c_int32_t), parameter :: FOREBAY_ROLE_OUTPUT = 2
  integer(c_int32_t), parameter :: FOREBAY_ACTIVITY_STEP = 0
  integer(c_int32_t), parameter :: FOREBAY_ACTIVITY_KERNEL = 1
  integer(c_int32_t), parameter :: FOREBAY_ACTIVITY_GRAPH = 2
  integer(c_int32_t), parameter :: FOREBAY_ACTIVITY_TRANSFER = 3
  integer(c_int32_t), parameter :: FOREBAY_ACTIVITY_OTHER = 4

  type, bind(c) :: forebay_device_info
    character(kind=c_char) :: name(FOREBAY_NAME_BYTES) = c_null_char
    character(kind=c_char) :: model(FOREBAY_NAME_BYTES) = c_null_char
    character(kind=c_char) :: architecture(FOREBAY_NAME_BYTES) = c_null_char
    character(kind=c_char) :: driver(FOREBAY_NAME_BYTES) = c_null_char
    integer(c_int64_t) :: total_memory = 0
    integer(c_int32_t) :: compute_units = 0
    integer(c_int32_t) :: warp_threads = 0
    logical(c_bool) :: has_pointers = .false.
    logical(c_bool) :: shares_host_memory = .false.
    logical(c_bool) :: has_managed_memory = .false.
  end type

  type, bind(c) :: forebay_pool_options
    integer(c_int32_t) :: space = 0
    integer(c_int32_t) :: coherence = 0
    integer(c_int64_t) :: limit = 0
    integer(c_int64_t) :: alignment = 0
    integer(c_int64_t) :: reserve = 0
    integer(c_int64_t) :: retention = 0
    logical(c_bool) :: has_retention = .false.
    logical(c_bool) :: plain_chunks = .false.
    logical(c_bool) :: check = .false.
    logical(c_bool) :: no_huge_pages = .false.
    logical(c_bool) :: has_numa_node = .false.
    integer(c_int32_t) :: numa_node = 0
    type(c_ptr) :: path = c_null_ptr
    integer(c_int64_t) :: bytes = 0
    type(c_ptr) :: region = c_null_ptr
    integer(c_int32_t) :: kind = 0
    integer(c_int32_t) :: chunk_alignment = 0
    type(c_funptr) :: allocate_chunk = c_null_funptr
    type(c_funptr) :: free_chunk = c_null_funptr
    type(c_ptr) :: user = c_null_ptr
  end type

  type, bind(c) :: forebay_pool_info
    type(c_ptr) :: device = c_null_ptr
    integer(c_int32_t) :: kind = 0
    logical(c_bool) :: is_on_host = .false.
  end type

  type, bind(c) :: forebay_pool_stats
    integer(c_int64_t) :: allocations = 0
    integer(c_int64_t) :: failures = 0
    integer(c_int64_t) :: live_bytes = 0
    integer(c_int64_t) :: peak_live_bytes = 0
    integer(c_int64_t) :: reserved_bytes = 0
    integer(c_int64_t) :: peak_reserved_bytes = 0
    integer(c_int64_t) :: driver_allocations = 0
    integer(c_int64_t) :: pages_moved = 0
    real(c_double) :: page_move_seconds = 0
  end type

  type, bind(c) :: forebay_pointer_info
    type(c_ptr) :: base = c_null_ptr
    integer(c_size_t) :: bytes = 0
    type(c_ptr) :: device = c_null_ptr
    integer(c_int32_t) :: space = 0
    integer(c_int32_t) :: kind = 0
    character(kind=c_char) :: pool(FOREBAY_NAME_BYTES) = c_null_char
    character(kind=c_char) :: name(FOREBAY_NAME_BYTES) = c_null_char
  end type

  type, bind(c) :: forebay_ticket
    integer(c_int64_t) :: len = 0
    integer(c_int8_t) :: bytes(248) = 0_c_int8_t
  end type

  type, bind(c) :: forebay_piece
    type(c_ptr) :: to = c_null_ptr
    type(c_ptr) :: from = c_null_ptr
    integer(c_size_t) :: bytes = 0
  end type

  type, bind(c) :: forebay_part
    integer(c_size_t) :: to = 0
    integer(c_size_t) :: from = 0
    integer(c_size_t) :: bytes = 0
  end type

  type, bind(c) :: forebay_shape
    integer(c_size_t) :: rank = 0
    type(c_ptr) :: extents = c_null_ptr
    type(c_ptr) :: to_strides = c_null_ptr
    type(c_ptr) :: from_strides = c_null_ptr
    integer(c_size_t) :: to_element_bytes = 0
    integer(c_size_t) :: from_element_bytes = 0
  end type

  type, bind(c) :: forebay_source_file
    type(c_ptr) :: name = c_null_ptr
    type(c_ptr) :: text = c_null_ptr
  end type

  type, bind(c) :: forebay_source
    type(forebay_source_file) :: main
    type(c_ptr) :: headers = c_null_ptr
    integer(c_size_t) :: header_count = 0
    type(c_ptr) :: options = c_null_ptr
    integer(c_size_t) :: option_count = 0
  end type

  type, bind(c) :: forebay_kernel_info
    integer(c_int32_t) :: registers = 0
    integer(c_int32_t) :: local_bytes = 0
    integer(c_int32_t) :: static_shared_bytes = 0
    integer(c_int32_t) :: most_dynamic_shared_bytes = 0
    integer(c_int32_t) :: most_threads = 0
    integer(c_int32_t) :: best_threads = 0
    integer(c_int32_t) :: resident_blocks = 0
  end type

  type, bind(c) :: forebay_grid
    integer(c_size_t) :: items = 0
    integer(c_int32_t) :: blocks(3) = 0
    integer(c_int32_t) :: threads(3) = 0
    integer(c_int32_t) :: shared_bytes = 0
    logical(c_bool) :: is_resident = .false.
  end type

  type, bind(c) :: forebay_argument
    integer(c_int32_t) :: kind = 0
    type(c_ptr) :: pointer = c_null_ptr
    integer(c_size_t) :: bytes = 0
  end type

  type, bind(c) :: forebay_arena_stats
    integer(c_int64_t) :: budget = 0
    integer(c_int64_t) :: permanent_bytes = 0
    integer(c_int64_t) :: peak_bytes = 0
    integer(c_size_t) :: names = 0
  end type

  type, bind(c) :: forebay_named_memory
    character(kind=c_char) :: name(FOREBAY_NAME_BYTES) = c_null_char
    integer(c_int64_t) :: allocations = 0
    integer(c_int64_t) :: live_bytes = 0
    integer(c_int64_t) :: peak_bytes = 0
  end type

  type, bind(c) :: forebay_staleness
    integer(c_int32_t) :: side = 0
    integer(c_size_t) :: offset = 0
    integer(c_size_t) :: bytes = 0
  end type

  type, bind(c) :: forebay_finished
    logical(c_bool) :: is_present = .false.
    integer(c_int64_t) :: index = 0
    type(c_ptr) :: user = c_null_ptr
  end type

  type, bind(c) :: forebay_timer
    character(kind=c_char) :: name(FOREBAY_NAME_BYTES) = c_null_char
    integer(c_int32_t) :: activity = 0
    integer(c_int64_t) :: calls = 0
    real(c_double) :: seconds = 0
    integer(c_int64_t) :: bytes = 0
  end type

  type, bind(c) :: forebay_holder
    character(kind=c_char) :: name(FOREBAY_NAME_BYTES) = c_null_char
    integer(c_int64_t) :: blocks = 0
    integer(c_int64_t) :: live_bytes = 0
    integer(c_int64_t) :: peak_bytes = 0
    integer(c_int64_t) :: reserved_bytes = 0
  end type

  type, bind(c) :: forebay_live_block
    character(kind=c_char) :: name(FOREBAY_NAME_BYTES) = c_null_char
    integer(c_int64_t) :: address = 0
    integer(c_int64_t) :: bytes = 0
  end type

  interface
    function fb_last_error() &
      bind(c, name="forebay_last_error")
      import
      type(c_ptr) :: fb_last_error
    end function
    function fb_set_error(status, message) &
      bind(c, name="forebay_set_error")
      import
      integer(c_int32_t) :: fb_set_error
      integer(c_int32_t), value :: status
      character(kind=c_char), intent(in), optional :: message(*)
    end function
    function fb_version() &
      bind(c, name="forebay_version")
      import
      type(c_ptr) :: fb_version
    end function
    function fb_device_count(count) &
      bind(c, name="forebay_device_count")
      import
      integer(c_int32_t) :: fb_device_count
      integer(c_size_t), intent(inout) :: count
    end function
    function fb_device_list(index, info) &
      bind(c, name="forebay_device_list")
      import
      integer(c_int32_t) :: fb_device_list
      integer(c_size_t), value :: index
      type(forebay_device_info), intent(inout) :: info
    end function
    function fb_device_open(name, device) &
      bind(c, name="forebay_device_open")
      import
      integer(c_int32_t) :: fb_device_open
      character(kind=c_char), intent(in), optional :: name(*)
      type(c_ptr), intent(inout) :: device
    end function
    function fb_device_describe(device, info) &
      bind(c, name="forebay_device_describe")
      import
      integer(c_int32_t) :: fb_device_describe
      type(c_ptr), value :: device
      type(forebay_device_info), intent(inout) :: info
    end function
    function fb_device_free_memory(device, bytes) &
      bind(c, name="forebay_device_free_memory")
      import
      integer(c_int32_t) :: fb_device_free_memory
      type(c_ptr), value :: device
      integer(c_int64_t), intent(inout) :: bytes
    end function
    function fb_device_synchronize(device) &
      bind(c, name="forebay_device_synchronize")
      import
      integer(c_int32_t) :: fb_device_synchronize
      type(c_ptr), value :: device
    end function
    function fb_device_synchronize_timeout(device, seconds) &
      bind(c, name="forebay_device_synchronize_timeout")
      import
      integer(c_int32_t) :: fb_device_synchronize_timeout
      type(c_ptr), value :: device
      real(c_double), value :: seconds
    end function
    function fb_device_set_debug(device, is_on) &
      bind(c, name="forebay_device_set_debug")
      import
      integer(c_int32_t) :: fb_device_set_debug
      type(c_ptr), value :: device
      logical(c_bool), value :: is_on
    end function
    function fb_device_set_watchdog(device, seconds) &
      bind(c, name="forebay_device_set_watchdog")
      import
      integer(c_int32_t) :: fb_device_set_watchdog
      type(c_ptr), value :: device
      real(c_double), value :: seconds
    end function
    function fb_device_set_profiling(device, is_on) &
      bind(c, name="forebay_device_set_profiling")
      import
      integer(c_int32_t) :: fb_device_set_profiling
      type(c_ptr), value :: device
      logical(c_bool), value :: is_on
    end function
    function fb_stream_create(device, stream) &
      bind(c, name="forebay_stream_create")
      import
      integer(c_int32_t) :: fb_stream_create
      type(c_ptr), value :: device
      type(c_ptr), intent(inout) :: stream
    end function
    function fb_stream_create_with(device, priority, pool, stream) &
      bind(c, name="forebay_stream_create_with")
      import
      integer(c_int32_t) :: fb_stream_create_with
      type(c_ptr), value :: device
      integer(c_int32_t), value :: priority
      type(c_ptr), value :: pool
      type(c_ptr), intent(inout) :: stream
    end function
    function fb_stream_adopt(device, native, stream) &
      bind(c, name="forebay_stream_adopt")
      import
      integer(c_int32_t) :: fb_stream_adopt
      type(c_ptr), value :: device
      type(c_ptr), value :: native
      type(c_ptr), intent(inout) :: stream
    end function
    function fb_stream_fork(stream, side) &
      bind(c, name="forebay_stream_fork")
      import
      integer(c_int32_t) :: fb_stream_fork
      type(c_ptr), value :: stream
      type(c_ptr), intent(inout) :: side
    end function
    function fb_stream_destroy(stream) &
      bind(c, name="forebay_stream_destroy")
      import
      integer(c_int32_t) :: fb_stream_destroy
      type(c_ptr), value :: stream
    end function
    function fb_stream_native(stream, native) &
      bind(c, name="forebay_stream_native")
      import
      integer(c_int32_t) :: fb_stream_native
      type(c_ptr), value :: stream
      type(c_ptr), intent(inout) :: native
    end function
    function fb_stream_device(stream, device) &
      bind(c, name="forebay_stream_device")
      import
      integer(c_int32_t) :: fb_stream_device
      type(c_ptr), value :: stream
      type(c_ptr), intent(inout) :: device
    end function
    function fb_stream_follow(stream, other) &
      bind(c, name="forebay_stream_follow")
      import
      integer(c_int32_t) :: fb_stream_follow
      type(c_ptr), value :: stream
      type(c_ptr), value :: other
    end function
    function fb_stream_is_idle(stream, is_idle) &
      bind(c, name="forebay_stream_is_idle")
      import
      integer(c_int32_t) :: fb_stream_is_idle
      type(c_ptr), value :: stream
      logical(c_bool), intent(inout) :: is_idle
    end function
    function fb_stream_synchronize(stream) &
      bind(c, name="forebay_stream_synchronize")
      import
      integer(c_int32_t) :: fb_stream_synchronize
      type(c_ptr), value :: stream
    end function
    function fb_stream_synchronize_timeout(stream, seconds) &
      bind(c, name="forebay_stream_synchronize_timeout")
      import
      integer(c_int32_t) :: fb_stream_synchronize_timeout
      type(c_ptr), value :: stream
      real(c_double), value :: seconds
    end function
    function fb_stream_callback(stream, callback, user) &
      bind(c, name="forebay_stream_callback")
      import
      integer(c_int32_t) :: fb_stream_callback
      type(c_ptr), value :: stream
      type(c_funptr), value :: callback
      type(c_ptr), value :: user
    end function
    function fb_event_record(stream, is_timed, event) &
      bind(c, name="forebay_event_record")
      import
      integer(c_int32_t) :: fb_event_record
      type(c_ptr), value :: stream
      logical(c_bool), value :: is_timed
      type(c_ptr), intent(inout) :: event
    end function
    function fb_event_destroy(event) &
      bind(c, name="forebay_event_destroy")
      import
      integer(c_int32_t) :: fb_event_destroy
      type(c_ptr), value :: event
    end function
    function fb_stream_wait(stream, event) &
      bind(c, name="forebay_stream_wait")
      import
      integer(c_int32_t) :: fb_stream_wait
      type(c_ptr), value :: stream
      type(c_ptr), value :: event
    end function
    function fb_event_is_complete(event, is_complete) &
      bind(c, name="forebay_event_is_complete")
      import
      integer(c_int32_t) :: fb_event_is_complete
      type(c_ptr), value :: event
      logical(c_bool), intent(inout) :: is_complete
    end function
    function fb_event_synchronize(event) &
      bind(c, name="forebay_event_synchronize")
      import
      integer(c_int32_t) :: fb_event_synchronize
      type(c_ptr), value :: event
    end function
    function fb_event_synchronize_timeout(event, seconds) &
      bind(c, name="forebay_event_synchronize_timeout")
      import
      integer(c_int32_t) :: fb_event_synchronize_timeout
      type(c_ptr), value :: event
      real(c_double), value :: seconds
    end function
    function fb_event_elapsed(start, end, seconds) &
      bind(c, name="forebay_event_elapsed")
      import
      integer(c_int32_t) :: fb_event_elapsed
      type(c_ptr), value :: start
      type(c_ptr), value :: end
      real(c_double), intent(inout) :: seconds
    end function
    function fb_pool_find(device, name, pool) &
      bind(c, name="forebay_pool_find")
      import
      integer(c_int32_t) :: fb_pool_find
      type(c_ptr), value :: device
      character(kind=c_char), intent(in), optional :: name(*)
      type(c_ptr), intent(inout) :: pool
    end function
    function fb_pool_create(device, name, options, pool) &
      bind(c, name="forebay_pool_create")
      import
      integer(c_int32_t) :: fb_pool_create
      type(c_ptr), value :: device
      character(kind=c_char), intent(in), optional :: name(*)
      type(forebay_pool_options), intent(in), optional :: options
      type(c_ptr), intent(inout) :: pool
    end function
    function fb_pool_destroy(pool) &
      bind(c, name="forebay_pool_destroy")
      import
      integer(c_int32_t) :: fb_pool_destroy
      type(c_ptr), value :: pool
    end function
    function fb_pool_describe(pool, info) &
      bind(c, name="forebay_pool_describe")
      import
      integer(c_int32_t) :: fb_pool_describe
      type(c_ptr), value :: pool
      type(forebay_pool_info), intent(inout) :: info
    end function
    function fb_pool_read_stats(pool, stats) &
      bind(c, name="forebay_pool_read_stats")
      import
      integer(c_int32_t) :: fb_pool_read_stats
      type(c_ptr), value :: pool
      type(forebay_pool_stats), intent(inout) :: stats
    end function
    function fb_pool_reset_peaks(pool) &
      bind(c, name="forebay_pool_reset_peaks")
      import
      integer(c_int32_t) :: fb_pool_reset_peaks
      type(c_ptr), value :: pool
    end function
    function fb_pool_reserve(pool, bytes) &
      bind(c, name="forebay_pool_reserve")
      import
      integer(c_int32_t) :: fb_pool_reserve
      type(c_ptr), value :: pool
      integer(c_int64_t), value :: bytes
    end function
    function fb_pool_trim(pool, kept_bytes) &
      bind(c, name="forebay_pool_trim")
      import
      integer(c_int32_t) :: fb_pool_trim
      type(c_ptr), value :: pool
      integer(c_int64_t), value :: kept_bytes
    end function
    function fb_pool_set_limit(pool, bytes) &
      bind(c, name="forebay_pool_set_limit")
      import
      integer(c_int32_t) :: fb_pool_set_limit
      type(c_ptr), value :: pool
      integer(c_int64_t), value :: bytes
    end function
    function fb_pool_set_retention(pool, bytes) &
      bind(c, name="forebay_pool_set_retention")
      import
      integer(c_int32_t) :: fb_pool_set_retention
      type(c_ptr), value :: pool
      integer(c_int64_t), value :: bytes
    end function
    function fb_pool_set_out_of_memory_hook(pool, hook, user) &
      bind(c, name="forebay_pool_set_out_of_memory_hook")
      import
      integer(c_int32_t) :: fb_pool_set_out_of_memory_hook
      type(c_ptr), value :: pool
      type(c_funptr), value :: hook
      type(c_ptr), value :: user
    end function
    function fb_alloc(stream, bytes, pointer) &
      bind(c, name="forebay_alloc")
      import
      integer(c_int32_t) :: fb_alloc
      type(c_ptr), value :: stream
      integer(c_size_t), value :: bytes
      type(c_ptr), intent(inout) :: pointer
    end function
    function fb_alloc_from(pool, stream, bytes, pointer) &
      bind(c, name="forebay_alloc_from")
      import
      integer(c_int32_t) :: fb_alloc_from
      type(c_ptr), value :: pool
      type(c_ptr), value :: stream
      integer(c_size_t), value :: bytes
      type(c_ptr), intent(inout) :: pointer
    end function
    function fb_alloc_now(pool, bytes, pointer) &
      bind(c, name="forebay_alloc_now")
      import
      integer(c_int32_t) :: fb_alloc_now
      type(c_ptr), value :: pool
      integer(c_size_t), value :: bytes
      type(c_ptr), intent(inout) :: pointer
    end function
    function fb_free(stream, pointer) &
      bind(c, name="forebay_free")
      import
      integer(c_int32_t) :: fb_free
      type(c_ptr), value :: stream
      type(c_ptr), value :: pointer
    end function
    function fb_free_now(pointer) &
      bind(c, name="forebay_free_now")
      import
      integer(c_int32_t) :: fb_free_now
      type(c_ptr), value :: pointer
    end function
    function fb_use_on(stream, pointer) &
      bind(c, name="forebay_use_on")
      import
      integer(c_int32_t) :: fb_use_on
      type(c_ptr), value :: stream
      type(c_ptr), value :: pointer
    end function
    function fb_resize(stream, pointer, bytes) &
      bind(c, name="forebay_resize")
      import
      integer(c_int32_t) :: fb_resize
      type(c_ptr), value :: stream
      type(c_ptr), intent(inout) :: pointer
      integer(c_size_t), value :: bytes
    end function
    function fb_move_to(stream, pointer, pool) &
      bind(c, name="forebay_move_to")
      import
      integer(c_int32_t) :: fb_move_to
      type(c_ptr), value :: stream
      type(c_ptr), intent(inout) :: pointer
      type(c_ptr), value :: pool
    end function
    function fb_describe(pointer, info) &
      bind(c, name="forebay_describe")
      import
      integer(c_int32_t) :: fb_describe
      type(c_ptr), value :: pointer
      type(forebay_pointer_info), intent(inout) :: info
    end function
    function fb_set_name(pointer, name) &
      bind(c, name="forebay_set_name")
      import
      integer(c_int32_t) :: fb_set_name
      type(c_ptr), value :: pointer
      character(kind=c_char), intent(in), optional :: name(*)
    end function
    function fb_array_bytes(element_bytes, extents, rank, bytes) &
      bind(c, name="forebay_array_bytes")
      import
      integer(c_int32_t) :: fb_array_bytes
      integer(c_size_t), value :: element_bytes
      integer(c_int64_t), intent(in), optional :: extents(*)
      integer(c_size_t), value :: rank
      integer(c_size_t), intent(inout) :: bytes
    end function
    function fb_wrap(stream, pointer, bytes, kind) &
      bind(c, name="forebay_wrap")
      import
      integer(c_int32_t) :: fb_wrap
      type(c_ptr), value :: stream
      type(c_ptr), value :: pointer
      integer(c_size_t), value :: bytes
      integer(c_int32_t), value :: kind
    end function
    function fb_register(stream, pointer, bytes) &
      bind(c, name="forebay_register")
      import
      integer(c_int32_t) :: fb_register
      type(c_ptr), value :: stream
      type(c_ptr), value :: pointer
      integer(c_size_t), value :: bytes
    end function
    function fb_export(pointer, bytes, ticket) &
      bind(c, name="forebay_export")
      import
      integer(c_int32_t) :: fb_export
      type(c_ptr), value :: pointer
      integer(c_size_t), value :: bytes
      type(forebay_ticket), intent(inout) :: ticket
    end function
    function fb_import(stream, ticket, pointer) &
      bind(c, name="forebay_import")
      import
      integer(c_int32_t) :: fb_import
      type(c_ptr), value :: stream
      type(forebay_ticket), intent(in), optional :: ticket
      type(c_ptr), intent(inout) :: pointer
    end function
    function fb_open_shared(stream, name, pointer) &
      bind(c, name="forebay_open_shared")
      import
      integer(c_int32_t) :: fb_open_shared
      type(c_ptr), value :: stream
      character(kind=c_char), intent(in), optional :: name(*)
      type(c_ptr), intent(inout) :: pointer
    end function
    function fb_copy(stream, to, from, bytes) &
      bind(c, name="forebay_copy")
      import
      integer(c_int32_t) :: fb_copy
      type(c_ptr), value :: stream
      type(c_ptr), value :: to
      type(c_ptr), value :: from
      integer(c_size_t), value :: bytes
    end function
    function fb_copy_foreign(stream, to, to_kind, from, from_kind, bytes) &
      bind(c, name="forebay_copy_foreign")
      import
      integer(c_int32_t) :: fb_copy_foreign
      type(c_ptr), value :: stream
      type(c_ptr), value :: to
      integer(c_int32_t), value :: to_kind
      type(c_ptr), value :: from
      integer(c_int32_t), value :: from_kind
      integer(c_size_t), value :: bytes
    end function
    function fb_copy_batch(stream, pieces, count) &
      bind(c, name="forebay_copy_batch")
      import
      integer(c_int32_t) :: fb_copy_batch
      type(c_ptr), value :: stream
      type(forebay_piece), intent(in), optional :: pieces(*)
      integer(c_size_t), value :: count
    end function
    function fb_copy_parts(stream, to, from, parts, count) &
      bind(c, name="forebay_copy_parts")
      import
      integer(c_int32_t) :: fb_copy_parts
      type(c_ptr), value :: stream
      type(c_ptr), value :: to
      type(c_ptr), value :: from
      type(forebay_part), intent(in), optional :: parts(*)
      integer(c_size_t), value :: count
    end function
    function fb_copy_shaped(stream, to, from, shape) &
      bind(c, name="forebay_copy_shaped")
      import
      integer(c_int32_t) :: fb_copy_shaped
      type(c_ptr), value :: stream
      type(c_ptr), value :: to
      type(c_ptr), value :: from
      type(forebay_shape), intent(in), optional :: shape
    end function
    function fb_fill(stream, to, element, element_bytes, count) &
      bind(c, name="forebay_fill")
      import
      integer(c_int32_t) :: fb_fill
      type(c_ptr), value :: stream
      type(c_ptr), value :: to
      type(c_ptr), value :: element
      integer(c_size_t), value :: element_bytes
      integer(c_size_t), value :: count
    end function
    function fb_zero(stream, to, bytes) &
      bind(c, name="forebay_zero")
      import
      integer(c_int32_t) :: fb_zero
      type(c_ptr), value :: stream
      type(c_ptr), value :: to
      integer(c_size_t), value :: bytes
    end function
    function fb_zero_foreign(stream, to, kind, bytes) &
      bind(c, name="forebay_zero_foreign")
      import
      integer(c_int32_t) :: fb_zero_foreign
      type(c_ptr), value :: stream
      type(c_ptr), value :: to
      integer(c_int32_t), value :: kind
      integer(c_size_t), value :: bytes
    end function
    function fb_count_differences(stream, counter, from, element, element_bytes, count) &
      bind(c, name="forebay_count_differences")
      import
      integer(c_int32_t) :: fb_count_differences
      type(c_ptr), value :: stream
      type(c_ptr), value :: counter
      type(c_ptr), value :: from
      type(c_ptr), value :: element
      integer(c_size_t), value :: element_bytes
      integer(c_size_t), value :: count
    end function
    function fb_prefetch(stream, pointer, bytes, to) &
      bind(c, name="forebay_prefetch")
      import
      integer(c_int32_t) :: fb_prefetch
      type(c_ptr), value :: stream
      type(c_ptr), value :: pointer
      integer(c_size_t), value :: bytes
      integer(c_int32_t), value :: to
    end function
    function fb_advise(stream, pointer, bytes, advice, at, is_set) &
      bind(c, name="forebay_advise")
      import
      integer(c_int32_t) :: fb_advise
      type(c_ptr), value :: stream
      type(c_ptr), value :: pointer
      integer(c_size_t), value :: bytes
      integer(c_int32_t), value :: advice
      integer(c_int32_t), value :: at
      logical(c_bool), value :: is_set
    end function
    function fb_module_compile(device, source, module) &
      bind(c, name="forebay_module_compile")
      import
      integer(c_int32_t) :: fb_module_compile
      type(c_ptr), value :: device
      type(forebay_source), intent(in), optional :: source
      type(c_ptr), intent(inout) :: module
    end function
    function fb_module_load(device, name, binary, bytes, module) &
      bind(c, name="forebay_module_load")
      import
      integer(c_int32_t) :: fb_module_load
      type(c_ptr), value :: device
      character(kind=c_char), intent(in), optional :: name(*)
      type(c_ptr), value :: binary
      integer(c_size_t), value :: bytes
      type(c_ptr), intent(inout) :: module
    end function
    function fb_module_log(module, text) &
      bind(c, name="forebay_module_log")
      import
      integer(c_int32_t) :: fb_module_log
      type(c_ptr), value :: module
      type(c_ptr), intent(inout) :: text
    end function
    function fb_module_destroy(module) &
      bind(c, name="forebay_module_destroy")
      import
      integer(c_int32_t) :: fb_module_destroy
      type(c_ptr), value :: module
    end function
    function fb_kernel_create(module, name, kernel) &
      bind(c, name="forebay_kernel_create")
      import
      integer(c_int32_t) :: fb_kernel_create
      type(c_ptr), value :: module
      character(kind=c_char), intent(in), optional :: name(*)
      type(c_ptr), intent(inout) :: kernel
    end function
    function fb_kernel_describe(kernel, shared_bytes, info) &
      bind(c, name="forebay_kernel_describe")
      import
      integer(c_int32_t) :: fb_kernel_describe
      type(c_ptr), value :: kernel
      integer(c_int32_t), value :: shared_bytes
      type(forebay_kernel_info), intent(inout) :: info
    end function
    function fb_kernel_destroy(kernel) &
      bind(c, name="forebay_kernel_destroy")
      import
      integer(c_int32_t) :: fb_kernel_destroy
      type(c_ptr), value :: kernel
    end function
    function fb_constant_create(module, stream, name, constant) &
      bind(c, name="forebay_constant_create")
      import
      integer(c_int32_t) :: fb_constant_create
      type(c_ptr), value :: module
      type(c_ptr), value :: stream
      character(kind=c_char), intent(in), optional :: name(*)
      type(c_ptr), intent(inout) :: constant
    end function
    function fb_constant_write(stream, constant, offset, values, bytes) &
      bind(c, name="forebay_constant_write")
      import
      integer(c_int32_t) :: fb_constant_write
      type(c_ptr), value :: stream
      type(c_ptr), value :: constant
      integer(c_size_t), value :: offset
      type(c_ptr), value :: values
      integer(c_size_t), value :: bytes
    end function
    function fb_constant_destroy(constant) &
      bind(c, name="forebay_constant_destroy")
      import
      integer(c_int32_t) :: fb_constant_destroy
      type(c_ptr), value :: constant
    end function
    function fb_error_log_create(stream, capacity, log) &
      bind(c, name="forebay_error_log_create")
      import
      integer(c_int32_t) :: fb_error_log_create
      type(c_ptr), value :: stream
      integer(c_size_t), value :: capacity
      type(c_ptr), intent(inout) :: log
    end function
    function fb_error_log_check(stream, log) &
      bind(c, name="forebay_error_log_check")
      import
      integer(c_int32_t) :: fb_error_log_check
      type(c_ptr), value :: stream
      type(c_ptr), value :: log
    end function
    function fb_error_log_destroy(log) &
      bind(c, name="forebay_error_log_destroy")
      import
      integer(c_int32_t) :: fb_error_log_destroy
      type(c_ptr), value :: log
    end function
    function fb_launch(stream, kernel, grid, arguments, count) &
      bind(c, name="forebay_launch")
      import
      integer(c_int32_t) :: fb_launch
      type(c_ptr), value :: stream
      type(c_ptr), value :: kernel
      type(forebay_grid), intent(in), optional :: grid
      type(forebay_argument), intent(in), optional :: arguments(*)
      integer(c_size_t), value :: count
    end function
    function fb_run_on_host(stream, name, items, threads, kernel, user, uses, count) &
      bind(c, name="forebay_run_on_host")
      import
      integer(c_int32_t) :: fb_run_on_host
      type(c_ptr), value :: stream
      character(kind=c_char), intent(in), optional :: name(*)
      integer(c_size_t), value :: items
      integer(c_size_t), value :: threads
      type(c_funptr), value :: kernel
      type(c_ptr), value :: user
      type(forebay_argument), intent(in), optional :: uses(*)
      integer(c_size_t), value :: count
    end function
    function fb_capture(stream, name, work, user, graph) &
      bind(c, name="forebay_capture")
      import
      integer(c_int32_t) :: fb_capture
      type(c_ptr), value :: stream
      character(kind=c_char), intent(in), optional :: name(*)
      type(c_funptr), value :: work
      type(c_ptr), value :: user
      type(c_ptr), intent(inout) :: graph
    end function
    function fb_replay(stream, graph) &
      bind(c, name="forebay_replay")
      import
      integer(c_int32_t) :: fb_replay
      type(c_ptr), value :: stream
      type(c_ptr), value :: graph
    end function
    function fb_graph_is_native(graph, is_native) &
      bind(c, name="forebay_graph_is_native")
      import
      integer(c_int32_t) :: fb_graph_is_native
      type(c_ptr), value :: graph
      logical(c_bool), intent(inout) :: is_native
    end function
    function fb_graph_destroy(graph) &
      bind(c, name="forebay_graph_destroy")
      import
      integer(c_int32_t) :: fb_graph_destroy
      type(c_ptr), value :: graph
    end function
    function fb_arena_create(stream, pool, budget, arena) &
      bind(c, name="forebay_arena_create")
      import
      integer(c_int32_t) :: fb_arena_create
      type(c_ptr), value :: stream
      type(c_ptr), value :: pool
      integer(c_int64_t), value :: budget
      type(c_ptr), intent(inout) :: arena
    end function
    function fb_arena_destroy(arena) &
      bind(c, name="forebay_arena_destroy")
      import
      integer(c_int32_t) :: fb_arena_destroy
      type(c_ptr), value :: arena
    end function
    function fb_arena_alloc(arena, stream, name, bytes, pointer) &
      bind(c, name="forebay_arena_alloc")
      import
      integer(c_int32_t) :: fb_arena_alloc
      type(c_ptr), value :: arena
      type(c_ptr), value :: stream
      character(kind=c_char), intent(in), optional :: name(*)
      integer(c_size_t), value :: bytes
      type(c_ptr), intent(inout) :: pointer
    end function
    function fb_arena_batch(arena, stream, work, user) &
      bind(c, name="forebay_arena_batch")
      import
      integer(c_int32_t) :: fb_arena_batch
      type(c_ptr), value :: arena
      type(c_ptr), value :: stream
      type(c_funptr), value :: work
      type(c_ptr), value :: user
    end function
    function fb_scope_alloc(scope, name, bytes, pointer) &
      bind(c, name="forebay_scope_alloc")
      import
      integer(c_int32_t) :: fb_scope_alloc
      type(c_ptr), value :: scope
      character(kind=c_char), intent(in), optional :: name(*)
      integer(c_size_t), value :: bytes
      type(c_ptr), intent(inout) :: pointer
    end function
    function fb_scope_scratch(scope, work, user) &
      bind(c, name="forebay_scope_scratch")
      import
      integer(c_int32_t) :: fb_scope_scratch
      type(c_ptr), value :: scope
      type(c_funptr), value :: work
      type(c_ptr), value :: user
    end function
    function fb_arena_read_stats(arena, stats) &
      bind(c, name="forebay_arena_read_stats")
      import
      integer(c_int32_t) :: fb_arena_read_stats
      type(c_ptr), value :: arena
      type(forebay_arena_stats), intent(inout) :: stats
    end function
    function fb_arena_read_name(arena, index, named) &
      bind(c, name="forebay_arena_read_name")
      import
      integer(c_int32_t) :: fb_arena_read_name
      type(c_ptr), value :: arena
      integer(c_size_t), value :: index
      type(forebay_named_memory), intent(inout) :: named
    end function
    function fb_mirror_create(stream, role, bytes, mirror) &
      bind(c, name="forebay_mirror_create")
      import
      integer(c_int32_t) :: fb_mirror_create
      type(c_ptr), value :: stream
      integer(c_int32_t), value :: role
      integer(c_size_t), value :: bytes
      type(c_ptr), intent(inout) :: mirror
    end function
    function fb_mirror_pair(role, host, device, bytes, fresh, mirror) &
      bind(c, name="forebay_mirror_pair")
      import
      integer(c_int32_t) :: fb_mirror_pair
      integer(c_int32_t), value :: role
      type(c_ptr), value :: host
      type(c_ptr), value :: device
      integer(c_size_t), value :: bytes
      integer(c_int32_t), value :: fresh
      type(c_ptr), intent(inout) :: mirror
    end function
    function fb_mirror_destroy(mirror) &
      bind(c, name="forebay_mirror_destroy")
      import
      integer(c_int32_t) :: fb_mirror_destroy
      type(c_ptr), value :: mirror
    end function
    function fb_mirror_read(mirror, stream, side, pointer) &
      bind(c, name="forebay_mirror_read")
      import
      integer(c_int32_t) :: fb_mirror_read
      type(c_ptr), value :: mirror
      type(c_ptr), value :: stream
      integer(c_int32_t), value :: side
      type(c_ptr), intent(inout) :: pointer
    end function
    function fb_mirror_update(mirror, stream, side, offset, bytes, pointer) &
      bind(c, name="forebay_mirror_update")
      import
      integer(c_int32_t) :: fb_mirror_update
      type(c_ptr), value :: mirror
      type(c_ptr), value :: stream
      integer(c_int32_t), value :: side
      integer(c_size_t), value :: offset
      integer(c_size_t), value :: bytes
      type(c_ptr), intent(inout) :: pointer
    end function
    function fb_mirror_overwrite(mirror, stream, side, pointer) &
      bind(c, name="forebay_mirror_overwrite")
      import
      integer(c_int32_t) :: fb_mirror_overwrite
      type(c_ptr), value :: mirror
      type(c_ptr), value :: stream
      integer(c_int32_t), value :: side
      type(c_ptr), intent(inout) :: pointer
    end function
    function fb_mirror_stale(mirror, staleness) &
      bind(c, name="forebay_mirror_stale")
      import
      integer(c_int32_t) :: fb_mirror_stale
      type(c_ptr), value :: mirror
      type(forebay_staleness), intent(inout) :: staleness
    end function
    function fb_mirrors_refresh(stream, side, mirrors, count) &
      bind(c, name="forebay_mirrors_refresh")
      import
      integer(c_int32_t) :: fb_mirrors_refresh
      type(c_ptr), value :: stream
      integer(c_int32_t), value :: side
      type(c_ptr), intent(in), optional :: mirrors(*)
      integer(c_size_t), value :: count
    end function
    function fb_pipeline_create(arena, depth, dump_folder, pipeline) &
      bind(c, name="forebay_pipeline_create")
      import
      integer(c_int32_t) :: fb_pipeline_create
      type(c_ptr), value :: arena
      integer(c_size_t), value :: depth
      character(kind=c_char), intent(in), optional :: dump_folder(*)
      type(c_ptr), intent(inout) :: pipeline
    end function
    function fb_pipeline_destroy(pipeline) &
      bind(c, name="forebay_pipeline_destroy")
      import
      integer(c_int32_t) :: fb_pipeline_destroy
      type(c_ptr), value :: pipeline
    end function
    function fb_pipeline_submit(pipeline, work, user, finished) &
      bind(c, name="forebay_pipeline_submit")
      import
      integer(c_int32_t) :: fb_pipeline_submit
      type(c_ptr), value :: pipeline
      type(c_funptr), value :: work
      type(c_ptr), value :: user
      type(forebay_finished), intent(inout) :: finished
    end function
    function fb_pipeline_wait(pipeline, finished) &
      bind(c, name="forebay_pipeline_wait")
      import
      integer(c_int32_t) :: fb_pipeline_wait
      type(c_ptr), value :: pipeline
      type(forebay_finished), intent(inout) :: finished
    end function
    function fb_pipeline_poll(pipeline, finished) &
      bind(c, name="forebay_pipeline_poll")
      import
      integer(c_int32_t) :: fb_pipeline_poll
      type(c_ptr), value :: pipeline
      type(forebay_finished), intent(inout) :: finished
    end function
    function fb_job_input(job, name, from, bytes, pointer) &
      bind(c, name="forebay_job_input")
      import
      integer(c_int32_t) :: fb_job_input
      type(c_ptr), value :: job
      character(kind=c_char), intent(in), optional :: name(*)
      type(c_ptr), value :: from
      integer(c_size_t), value :: bytes
      type(c_ptr), intent(inout) :: pointer
    end function
    function fb_job_output(job, name, bytes, pointer) &
      bind(c, name="forebay_job_output")
      import
      integer(c_int32_t) :: fb_job_output
      type(c_ptr), value :: job
      character(kind=c_char), intent(in), optional :: name(*)
      integer(c_size_t), value :: bytes
      type(c_ptr), intent(inout) :: pointer
    end function
    function fb_job_download(job, to, from, bytes) &
      bind(c, name="forebay_job_download")
      import
      integer(c_int32_t) :: fb_job_download
      type(c_ptr), value :: job
      type(c_ptr), value :: to
      type(c_ptr), value :: from
      integer(c_size_t), value :: bytes
    end function
    function fb_job_setting(job, key, value) &
      bind(c, name="forebay_job_setting")
      import
      integer(c_int32_t) :: fb_job_setting
      type(c_ptr), value :: job
      character(kind=c_char), intent(in), optional :: key(*)
      character(kind=c_char), intent(in), optional :: value(*)
    end function
    function fb_step(stream, name, work, user) &
      bind(c, name="forebay_step")
      import
      integer(c_int32_t) :: fb_step
      type(c_ptr), value :: stream
      character(kind=c_char), intent(in), optional :: name(*)
      type(c_funptr), value :: work
      type(c_ptr), value :: user
    end function
    function fb_timers_start(device) &
      bind(c, name="forebay_timers_start")
      import
      integer(c_int32_t) :: fb_timers_start
      type(c_ptr), value :: device
    end function
    function fb_timers_read(device, timings) &
      bind(c, name="forebay_timers_read")
      import
      integer(c_int32_t) :: fb_timers_read
      type(c_ptr), value :: device
      type(c_ptr), intent(inout) :: timings
    end function
    function fb_timers_stop(device, timings) &
      bind(c, name="forebay_timers_stop")
      import
      integer(c_int32_t) :: fb_timers_stop
      type(c_ptr), value :: device
      type(c_ptr), intent(inout) :: timings
    end function
    function fb_timings_count(timings, count) &
      bind(c, name="forebay_timings_count")
      import
      integer(c_int32_t) :: fb_timings_count
      type(c_ptr), value :: timings
      integer(c_size_t), intent(inout) :: count
    end function
    function fb_timings_get(timings, index, timer) &
      bind(c, name="forebay_timings_get")
      import
      integer(c_int32_t) :: fb_timings_get
      type(c_ptr), value :: timings
      integer(c_size_t), value :: index
      type(forebay_timer), intent(inout) :: timer
    end function
    function fb_timings_table(timings, text) &
      bind(c, name="forebay_timings_table")
      import
      integer(c_int32_t) :: fb_timings_table
      type(c_ptr), value :: timings
      type(c_ptr), intent(inout) :: text
    end function
    function fb_timings_write_timeline(timings, path) &
      bind(c, name="forebay_timings_write_timeline")
      import
      integer(c_int32_t) :: fb_timings_write_timeline
      type(c_ptr), value :: timings
      character(kind=c_char), intent(in), optional :: path(*)
    end function
    function fb_timings_destroy(timings) &
      bind(c, name="forebay_timings_destroy")
      import
      integer(c_int32_t) :: fb_timings_destroy
      type(c_ptr), value :: timings
    end function
    function fb_trace_start(path, used_path) &
      bind(c, name="forebay_trace_start")
      import
      integer(c_int32_t) :: fb_trace_start
      character(kind=c_char), intent(in), optional :: path(*)
      type(c_ptr), intent(inout) :: used_path
    end function
    function fb_trace_stop() &
      bind(c, name="forebay_trace_stop")
      import
      integer(c_int32_t) :: fb_trace_stop
    end function
    function fb_memory_table(text) &
      bind(c, name="forebay_memory_table")
      import
      integer(c_int32_t) :: fb_memory_table
      type(c_ptr), intent(inout) :: text
    end function
    function fb_pool_set_tracking(pool, tracking) &
      bind(c, name="forebay_pool_set_tracking")
      import
      integer(c_int32_t) :: fb_pool_set_tracking
      type(c_ptr), value :: pool
      integer(c_int32_t), value :: tracking
    end function
    function fb_pool_check(pool) &
      bind(c, name="forebay_pool_check")
      import
      integer(c_int32_t) :: fb_pool_check
      type(c_ptr), value :: pool
    end function
    function fb_report_create(pool, report) &
      bind(c, name="forebay_report_create")
      import
      integer(c_int32_t) :: fb_report_create
      type(c_ptr), value :: pool
      type(c_ptr), intent(inout) :: report
    end function
    function fb_report_count_holders(report, count) &
      bind(c, name="forebay_report_count_holders")
      import
      integer(c_int32_t) :: fb_report_count_holders
      type(c_ptr), value :: report
      integer(c_size_t), intent(inout) :: count
    end function
    function fb_report_get_holder(report, index, holder) &
      bind(c, name="forebay_report_get_holder")
      import
      integer(c_int32_t) :: fb_report_get_holder
      type(c_ptr), value :: report
      integer(c_size_t), value :: index
      type(forebay_holder), intent(inout) :: holder
    end function
    function fb_report_count_blocks(report, count) &
      bind(c, name="forebay_report_count_blocks")
      import
      integer(c_int32_t) :: fb_report_count_blocks
      type(c_ptr), value :: report
      integer(c_size_t), intent(inout) :: count
    end function
    function fb_report_get_block(report, index, block) &
      bind(c, name="forebay_report_get_block")
      import
      integer(c_int32_t) :: fb_report_get_block
      type(c_ptr), value :: report
      integer(c_size_t), value :: index
      type(forebay_live_block), intent(inout) :: block
    end function
    function fb_report_destroy(report) &
      bind(c, name="forebay_report_destroy")
      import
      integer(c_int32_t) :: fb_report_destroy
      type(c_ptr), value :: report
    end function
  end interface
end module
