# A program in C99 or C++ that is a test: it passes if it returns 0. Further arguments are its own.
function(normkit_add_program_test name label source)
  add_executable(${name} ${source})
  normkit_compile_options(${name})
  set_target_properties(${name} PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
  if(NOT MSVC)
    target_compile_options(${name} PRIVATE -Wpedantic)
  endif()
  if(NORMKIT_SANITIZE)  # Clang's C driver leaves out the sanitizers' C++ parts.
    set_target_properties(${name} PROPERTIES LINKER_LANGUAGE CXX)
  endif()
  target_link_libraries(${name} PRIVATE normkit::normkit $<$<BOOL:${UNIX}>:m>)
  # Building normkit_tests is then enough for every test outside tests/package.
  add_dependencies(normkit_tests ${name})
  add_test(NAME ${name} COMMAND ${name} ${ARGN})
  set_tests_properties(${name} PROPERTIES LABELS ${label})
endfunction()

# The tests of forks, exits, limits and the heap need a real Linux process, and its own allocator.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT CMAKE_CROSSCOMPILING AND NOT NORMKIT_SANITIZE)
  set(NORMKIT_TESTS_PROCESSES ON)
endif()

if(WIN32)  # A program finds a DLL that lies beside it.
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  set_target_properties(normkit PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endif()

add_subdirectory(cpp)
add_subdirectory(c)
add_subdirectory(package)
if(NORMKIT_BUILD_FUZZER)
  add_subdirectory(fuzz)
endif()

file(GLOB examples CONFIGURE_DEPENDS
  ${PROJECT_SOURCE_DIR}/examples/*.c ${PROJECT_SOURCE_DIR}/examples/*.cpp)
foreach(source IN LISTS examples)
  cmake_path(GET source FILENAME file)
  string(MAKE_C_IDENTIFIER example_${file} name)
  normkit_add_program_test(${name} example ${source})
endforeach()
