# Enables CUDA as NORMKIT_CUDA asks, and sets NORMKIT_HAS_CUDA.
set(has_cuda OFF)
if(NORMKIT_CUDA)
  if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
    find_program(NORMKIT_NVCC nvcc
      HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_PATH ENV CUDA_HOME
      PATHS /usr/local/cuda PATH_SUFFIXES bin)
    if(NORMKIT_NVCC)
      set(CMAKE_CUDA_COMPILER ${NORMKIT_NVCC} CACHE FILEPATH "CUDA compiler" FORCE)
    endif()
  endif()

  if(CMAKE_CUDA_COMPILER OR DEFINED ENV{CUDACXX})
    if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
      # Newer devices compile the sm_90 source when they first load it.
      set(CMAKE_CUDA_ARCHITECTURES 80-real 90 CACHE STRING "CUDA architectures")
    endif()
    enable_language(CUDA)
    if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.0)
      message(FATAL_ERROR "normkit needs nvcc 12.0 or newer, but found "
        "${CMAKE_CUDA_COMPILER_VERSION}. Set NORMKIT_CUDA=OFF to build for the CPU alone.")
    endif()
    find_package(CUDAToolkit REQUIRED GLOBAL)
    set(has_cuda ON)
  elseif(NORMKIT_CUDA STREQUAL "AUTO")
    message(STATUS "normkit: nvcc was not found, so the CUDA back end is left out")
  else()
    message(FATAL_ERROR "NORMKIT_CUDA is ON, but nvcc was not found. Put it on the PATH, or name "
      "it in CUDACXX.")
  endif()
endif()
set(NORMKIT_HAS_CUDA ${has_cuda} CACHE INTERNAL "Whether the CUDA back end is built")
