include(${PROJECT_SOURCE_DIR}/cmake/Highway.cmake)

target_sources(normkit PRIVATE
  backend.cpp
  fused/results.cpp
  schedules/elementwise.cpp
  schedules/lrn.cpp
  schedules/normalization.cpp
  schedules/staging.cpp
  schedules/tiling.cpp
  workers.cpp)
if(NOT EMSCRIPTEN)  # WebAssembly has one instruction set, one thread and no gradients.
  target_sources(normkit PRIVATE
    settings.cpp fused/gradients.cpp
    gradients/grid.cpp gradients/lrn.cpp gradients/norms.cpp gradients/paths.cpp)
endif()

# Compiles the kernels for one instruction set; further arguments are definitions for Highway.
function(normkit_add_kernels name)
  set(target normkit_kernels_${name})
  add_library(${target} OBJECT
    kernels/rows.cpp kernels/columns.cpp kernels/lrn.cpp kernels/elementwise.cpp
    kernels/blocks.cpp)
  normkit_compile_options(${target})
  target_include_directories(${target} PRIVATE .. ${PROJECT_SOURCE_DIR}/include)
  target_include_directories(${target} SYSTEM PRIVATE ${NORMKIT_HIGHWAY_INCLUDE_DIR})
  target_compile_definitions(${target} PRIVATE
    NORMKIT_SET=${name} HWY_COMPILE_ONLY_STATIC HWY_DISABLE_PCLMUL_AES ${ARGN})
  # Highway's assertions would need its library, of which only the headers are used.
  target_compile_definitions(${target} PRIVATE HWY_IS_DEBUG_BUILD=0)
  # The loops are vectorized and unrolled by hand; -O3 would only multiply them.
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O2>)
  if(EMSCRIPTEN)
    target_compile_options(${target} PRIVATE -fno-unroll-loops -fno-vectorize -fno-slp-vectorize)
  else()
    target_sources(${target} PRIVATE kernels/gradients.cpp)
  endif()
  if(NORMKIT_SANITIZE)
    target_compile_definitions(${target} PRIVATE NORMKIT_SANITIZED)
  endif()
  if(NORMKIT_SANITIZE MATCHES "address")
    # Tracking scopes would move every vector temporary from a register to the stack.
    target_compile_options(${target} PRIVATE -fno-sanitize-address-use-after-scope)
  endif()
  target_sources(normkit PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

include(CheckCXXSymbolExists)
if(MSVC)
  check_cxx_symbol_exists(_M_X64 "" NORMKIT_IS_X86_64)
else()
  check_cxx_symbol_exists(__x86_64__ "" NORMKIT_IS_X86_64)
endif()
check_cxx_symbol_exists(__aarch64__ "" NORMKIT_IS_AARCH64)
if(NORMKIT_IS_X86_64)
  target_sources(normkit PRIVATE ../platform/x86.cpp)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "MSVC")
  if(NOT NORMKIT_IS_X86_64)
    message(FATAL_ERROR "With MSVC normkit builds only for x86-64. Use clang-cl.")
  elseif(NORMKIT_AVX512)
    message(STATUS "normkit: Highway has no AVX-512 with MSVC, so those kernels are left out")
    set(NORMKIT_AVX512 OFF)
  endif()
endif()

if(NORMKIT_IS_AARCH64)
  normkit_add_kernels(neon "HWY_DISABLED_TARGETS=(HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
elseif(NOT NORMKIT_BASELINE AND NORMKIT_IS_X86_64 AND (NORMKIT_AVX2 OR NORMKIT_AVX512))
  target_compile_definitions(normkit PRIVATE NORMKIT_WITHOUT_BASELINE)
else()
  normkit_add_kernels(baseline)
endif()
if(NORMKIT_IS_X86_64 AND NORMKIT_AVX2)
  normkit_add_kernels(avx2 HWY_BASELINE_TARGETS=HWY_AVX2)
  target_compile_definitions(normkit PRIVATE NORMKIT_HAS_AVX2)
  # MSVC can't choose for each function, so here shared inline functions get AVX2 too. Its linker
  # keeps the first copy of each, which is why these objects come last.
  if(CMAKE_CXX_COMPILER_ID STREQUAL "MSVC")
    target_compile_options(normkit_kernels_avx2 PRIVATE /arch:AVX2)
  endif()
endif()
if(NORMKIT_IS_X86_64 AND NORMKIT_AVX512)
  normkit_add_kernels(avx512 HWY_BASELINE_TARGETS=HWY_AVX3)
  target_compile_definitions(normkit PRIVATE NORMKIT_HAS_AVX512)
endif()
