# The branches of the checks and schedules guide the fuzzer. Tracing the kernels too, or what is
# compared, would slow the suite that shares this library.
target_compile_options(normkit PRIVATE
  "$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=fuzzer-no-link;-fno-sanitize-coverage=trace-cmp>")

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(normkit_fuzzer ${sources})
normkit_compile_options(normkit_fuzzer)
target_link_options(normkit_fuzzer PRIVATE -fsanitize=fuzzer)
target_link_libraries(normkit_fuzzer PRIVATE normkit::normkit)
