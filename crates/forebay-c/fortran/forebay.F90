! Forebay for Fortran 2018. Compile this file with your program, and `use forebay`.
!
! Every procedure takes an optional `stat`, which becomes FOREBAY_OK or an error's code. Without it, an error stops
! the program with its message.

#include "forebay_c.inc"
#include "forebay_core.inc"

module forebay_int8
#define FOREBAY_ELEMENT integer(c_int8_t)
#include "forebay_arrays.inc"
end module

module forebay_int16
#define FOREBAY_ELEMENT integer(c_int16_t)
#include "forebay_arrays.inc"
end module

module forebay_int32
#define FOREBAY_ELEMENT integer(c_int32_t)
#include "forebay_arrays.inc"
end module

module forebay_int64
#define FOREBAY_ELEMENT integer(c_int64_t)
#include "forebay_arrays.inc"
end module

module forebay_real32
#define FOREBAY_ELEMENT real(c_float)
#include "forebay_arrays.inc"
end module

module forebay_real64
#define FOREBAY_ELEMENT real(c_double)
#include "forebay_arrays.inc"
end module

module forebay_complex32
#define FOREBAY_ELEMENT complex(c_float_complex)
#include "forebay_arrays.inc"
end module

module forebay_complex64
#define FOREBAY_ELEMENT complex(c_double_complex)
#include "forebay_arrays.inc"
end module

module forebay_logical
#define FOREBAY_ELEMENT logical
#include "forebay_arrays.inc"
end module

module forebay
  use forebay_core
  use forebay_int8
  use forebay_int16
  use forebay_int32
  use forebay_int64
  use forebay_real32
  use forebay_real64
  use forebay_complex32
  use forebay_complex64
  use forebay_logical
  implicit none
  private :: allocate_bytes, free_bytes, copy_bytes, fill_bytes, is_refused
end module
