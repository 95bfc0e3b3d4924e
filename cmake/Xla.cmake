# Finds the header of XLA's foreign function interface as NORMKIT_JAX asks, and sets NORMKIT_HAS_JAX.
include(${CMAKE_CURRENT_LIST_DIR}/Headers.cmake)
set(NORMKIT_JAX AUTO CACHE STRING
    "Let JAX trace the Python package's operators: AUTO (if jaxlib is found), ON or OFF")
set(NORMKIT_HAS_JAX OFF)
if(NORMKIT_JAX)
  normkit_find_python_package(jaxlib package)
  find_path(NORMKIT_XLA_INCLUDE_DIR xla/ffi/api/c_api.h HINTS "${package}/include"
            DOC "The folder that holds xla/ffi/api/c_api.h")
  if(NORMKIT_XLA_INCLUDE_DIR)
    set(NORMKIT_HAS_JAX ON)
  elseif(NORMKIT_JAX STREQUAL "AUTO")
    message(STATUS "normkit: jaxlib was not found, so JAX's tracers will be refused")
  else()
    message(FATAL_ERROR "NORMKIT_JAX is ON, but needs: ${Python_EXECUTABLE} -m pip install jaxlib")
  endif()
endif()
