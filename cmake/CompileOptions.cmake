# Gives one of normkit's own targets the project's language level, warnings and sanitizers.
function(normkit_compile_options target)
  target_compile_features(${target} PRIVATE cxx_std_20)
  set_target_properties(${target} PROPERTIES
    CXX_EXTENSIONS OFF
    CXX_SCAN_FOR_MODULES OFF
    CXX_VISIBILITY_PRESET hidden
    CUDA_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON
    COMPILE_WARNING_AS_ERROR ${NORMKIT_WERROR})
  if(NOT EMSCRIPTEN)
    set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  endif()
  # Accuracy and reproducibility rest on the arithmetic as written, whatever a parent project sets.
  set(arithmetic -fno-fast-math -ffp-contract=off -fno-math-errno)
  if(NOT MSVC)
    set(flags -Wall -Wextra ${arithmetic})
  elseif(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    list(TRANSFORM arithmetic PREPEND /clang:)
    set(flags /W4 ${arithmetic})
  else()
    # Left out: warnings of GCC's pragmas and attributes, of narrowing, and of the standard library's
    # types in exported classes.
    set(flags /W3 /wd4068 /wd5030 /wd4244 /wd4267 /wd4305 /wd4251 /wd4275
              /fp:precise /utf-8 /bigobj /Zc:preprocessor)
  endif()
  if(MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # There GCC spills AVX registers with aligned moves, to a stack that it has not aligned.
    list(APPEND flags -Wa,-muse-unaligned-vector-move -Wa,-mbig-obj)
  endif()
  if(WIN32)
    target_compile_definitions(${target} PRIVATE
      NOMINMAX WIN32_LEAN_AND_MEAN _CRT_SECURE_NO_WARNINGS)
  endif()
  if(NORMKIT_SANITIZE)
    list(APPEND flags -fsanitize=${NORMKIT_SANITIZE} -fno-sanitize-recover=all
         -fno-omit-frame-pointer)
    target_link_options(${target} PUBLIC -fsanitize=${NORMKIT_SANITIZE})
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:C,CXX>:${flags}>")
endfunction()

# Parsing these headers is half of the time that most files take to compile. Only the sanitizers'
# builds precompile them, as clang-tidy can't read another compiler's and ccache would miss.
function(normkit_precompile_headers target)
  if(NORMKIT_SANITIZE)
    target_precompile_headers(${target} PRIVATE
      <algorithm> <atomic> <cmath> <functional> <memory> <optional> <span> <sstream> <string>
      <variant> <vector> ${ARGN})
  endif()
endfunction()
