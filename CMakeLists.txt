cmake_minimum_required(VERSION 3.24)
project(normkit VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "Fast and accurate normalization operators for neural networks")

set(NORMKIT_CUDA AUTO CACHE STRING "Build the CUDA back end: AUTO (if nvcc is found), ON or OFF")
set(NORMKIT_WEBGPU AUTO CACHE STRING
    "Build the WebGPU back end: AUTO (if wgpu-native's headers are found), ON or OFF")
set(NORMKIT_SANITIZE "" CACHE STRING "Sanitizers for host code, such as address,undefined")
option(NORMKIT_AVX2 "On x86-64, build kernels for AVX2" ON)
option(NORMKIT_AVX512 "On x86-64, build kernels for AVX-512" ON)
option(NORMKIT_BUILD_TESTS "Build the test suite (needs GoogleTest)" OFF)
option(NORMKIT_BUILD_PYTHON "Build the Python extension (needs nanobind)" OFF)
option(NORMKIT_INSTALL "Install the library, its headers and package files" ${PROJECT_IS_TOP_LEVEL})
option(NORMKIT_WERROR "Treat compiler warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL)
  option(BUILD_SHARED_LIBS "Build a shared library" ON)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
endif()

include(GNUInstallDirs)
include(cmake/CompileOptions.cmake)
include(cmake/Cuda.cmake)
include(cmake/WebGpu.cmake)

add_subdirectory(src)

if(NORMKIT_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(NORMKIT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(NORMKIT_INSTALL)
  include(cmake/Install.cmake)
endif()
