# Forebay::forebay  C and C++
# Forebay::fortran  the Fortran module, built with your compiler, if Fortran is enabled
# Forebay::omp      OpenMP's device allocators, on Linux
get_filename_component(_forebay_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

if(NOT TARGET Forebay::forebay)
  add_library(Forebay::forebay SHARED IMPORTED)
  set_target_properties(Forebay::forebay PROPERTIES
    IMPORTED_LOCATION "${_forebay_prefix}/lib/libforebay${CMAKE_SHARED_LIBRARY_SUFFIX}"
    INTERFACE_INCLUDE_DIRECTORIES "${_forebay_prefix}/include")

  # A program names nothing in this library, so the linker must be told to keep it.
  set(_forebay_omp "${_forebay_prefix}/lib/libforebay_omp${CMAKE_SHARED_LIBRARY_SUFFIX}")
  add_library(Forebay::omp SHARED IMPORTED)
  set_target_properties(Forebay::omp PROPERTIES
    IMPORTED_LOCATION "${_forebay_omp}"
    INTERFACE_LINK_OPTIONS "LINKER:--push-state,--no-as-needed,${_forebay_omp},--pop-state")
endif()

get_property(_forebay_languages GLOBAL PROPERTY ENABLED_LANGUAGES)
if("Fortran" IN_LIST _forebay_languages AND NOT TARGET Forebay::fortran)
  add_library(forebay_fortran STATIC EXCLUDE_FROM_ALL "${_forebay_prefix}/share/forebay/fortran/forebay.F90")
  set_target_properties(forebay_fortran PROPERTIES
    Fortran_MODULE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/forebay_modules"
    POSITION_INDEPENDENT_CODE ON)
  target_include_directories(forebay_fortran PUBLIC "${CMAKE_CURRENT_BINARY_DIR}/forebay_modules")
  target_link_libraries(forebay_fortran PUBLIC Forebay::forebay)
  add_library(Forebay::fortran ALIAS forebay_fortran)
endif()
