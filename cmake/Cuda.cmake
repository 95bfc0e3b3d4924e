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
    set(chooses_architectures OFF)
    if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
      set(chooses_architectures ON)
    endif()
    enable_language(CUDA)
    # Any other device compiles the sm_90 source when it first loads it, which takes a driver as
    # new as nvcc.
    set(architectures 75-real 80-real 90)
    if(chooses_architectures)
      set(CMAKE_CUDA_ARCHITECTURES ${architectures} CACHE STRING "CUDA architectures" FORCE)
    endif()
    if(CMAKE_CUDA_ARCHITECTURES STREQUAL architectures
       AND CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
      # No kernel uses anything newer than sm_90, so one pass of the front end serves these too.
      add_compile_options(
        "$<$<COMPILE_LANGUAGE:CUDA>:--generate-code=arch=compute_90,code=[sm_100,sm_120]>")
    endif()
    if(SKBUILD AND CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 13.0)
      add_compile_options($<$<COMPILE_LANGUAGE:CUDA>:--compress-mode=size>)
    endif()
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
