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
  set(flags -Wall -Wextra -fno-fast-math -ffp-contract=off -fno-math-errno)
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
