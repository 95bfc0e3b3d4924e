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
check_cxx_symbol_exists(__x86_64__ "" NORMKIT_IS_X86_64)
check_cxx_symbol_exists(__aarch64__ "" NORMKIT_IS_AARCH64)
if(NORMKIT_IS_X86_64 AND NORMKIT_AVX512)
  normkit_add_kernels(avx512 HWY_BASELINE_TARGETS=HWY_AVX3)
  target_compile_definitions(normkit PRIVATE NORMKIT_HAS_AVX512)
endif()
if(NORMKIT_IS_X86_64 AND NORMKIT_AVX2)
  normkit_add_kernels(avx2 HWY_BASELINE_TARGETS=HWY_AVX2)
  target_compile_definitions(normkit PRIVATE NORMKIT_HAS_AVX2)
endif()
if(NORMKIT_IS_AARCH64)
  normkit_add_kernels(neon "HWY_DISABLED_TARGETS=(HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
elseif(NOT NORMKIT_BASELINE AND NORMKIT_IS_X86_64 AND (NORMKIT_AVX2 OR NORMKIT_AVX512))
  target_compile_definitions(normkit PRIVATE NORMKIT_WITHOUT_BASELINE)
else()
  normkit_add_kernels(baseline)
endif()
