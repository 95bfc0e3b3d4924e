find_package(GTest REQUIRED)

# Built in, so that the binary needs no file beside it.
function(embed_json name file)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${file})
  file(READ ${PROJECT_SOURCE_DIR}/${file} json)
  file(CONFIGURE OUTPUT ${name}.inc CONTENT "R\"json(@json@)json\"\n" @ONLY)
endfunction()
embed_json(hard_cases tests/data/hard-cases.json)
embed_json(tolerances python/normkit/bench/oracle/tolerances.json)

file(GLOB sources CONFIGURE_DEPENDS support/*.cpp operators/*.cpp)
add_library(normkit_test_support OBJECT ${sources})
normkit_compile_options(normkit_test_support)
normkit_precompile_headers(normkit_test_support <gtest/gtest.h> <random>)
target_include_directories(normkit_test_support PUBLIC . ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(normkit_test_support PUBLIC normkit::normkit GTest::gtest)

include(CheckCXXSourceCompiles)
check_cxx_source_compiles("static_assert(sizeof(long double) > 8, \"\"); int main() {}"
                          NORMKIT_HAS_WIDE_LONG_DOUBLE)
option(NORMKIT_BOOST_ORACLE "Use Boost.Multiprecision even where long double is wide enough" OFF)
if(NORMKIT_BOOST_ORACLE OR NOT NORMKIT_HAS_WIDE_LONG_DOUBLE)
  find_path(NORMKIT_BOOST_INCLUDE_DIR boost/multiprecision/cpp_bin_float.hpp REQUIRED)
  target_include_directories(normkit_test_support SYSTEM PUBLIC ${NORMKIT_BOOST_INCLUDE_DIR})
  target_compile_definitions(normkit_test_support PUBLIC NORMKIT_BOOST_ORACLE)
endif()

function(add_test_program name pattern cuda_test)
  file(GLOB tests CONFIGURE_DEPENDS ${pattern})
  add_executable(${name} ${tests})
  normkit_compile_options(${name})
  normkit_precompile_headers(${name} <gtest/gtest.h> <random>)
  target_link_libraries(${name} PRIVATE normkit_test_support)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  # The loops over elements are all in support/ and operators/; these files only cost compile time.
  target_compile_options(${name} PRIVATE $<IF:$<BOOL:${MSVC}>,/Od,-O0>)
  if(NORMKIT_HAS_CUDA)
    target_sources(${name} PRIVATE ${cuda_test})
    target_link_libraries(${name} PRIVATE CUDA::cudart_static)
  endif()
endfunction()

if(NORMKIT_SANITIZE STREQUAL "thread")  # The other tests would take minutes, and add little.
  add_test_program(normkit_tests concurrency_test.cpp "")
  add_test(NAME concurrency COMMAND normkit_tests --gtest_filter=Concurrency.*)
  set_tests_properties(concurrency PROPERTIES LABELS concurrency)
  return()
endif()

add_test_program(normkit_tests *_test.cpp cuda/stream_test.cpp)

# The suites named Slow take gigabytes or minutes, or need the machine to themselves.
function(add_slow_test name program labels)
  add_test(NAME ${name} COMMAND ${program} --gtest_brief=1 --gtest_filter=Slow*)
  set_tests_properties(${name} PROPERTIES LABELS "${labels};slow" RUN_SERIAL ON TIMEOUT 3600)
endfunction()

function(add_shards name shards labels)
  foreach(shard RANGE 1 ${shards})
    math(EXPR index "${shard} - 1")
    add_test(NAME ${name}_${shard}_of_${shards} COMMAND normkit_tests --gtest_brief=1 ${ARGN})
    set_tests_properties(${name}_${shard}_of_${shards} PROPERTIES
      LABELS "${labels}" ENVIRONMENT "GTEST_TOTAL_SHARDS=${shards};GTEST_SHARD_INDEX=${index}")
  endforeach()
endfunction()

set(left_out "*webgpu*:Slow*")
if(NORMKIT_SANITIZE OR (CMAKE_CROSSCOMPILING AND NOT WIN32))  # Wine runs at full speed.
  string(APPEND left_out ":*Large*")
endif()
add_shards(suite 4 suite "--gtest_filter=-${left_out}")
add_slow_test(slow_suite normkit_tests suite)

if(NORMKIT_TESTS_PROCESSES)
  add_test_program(normkit_process_tests process/*.cpp cuda/memory_test.cpp)
  add_dependencies(normkit_tests normkit_process_tests)
  set(quick "-Slow*")
  if(NOT NORMKIT_HAS_WEBGPU)
    string(APPEND quick ":*webgpu*")
  endif()
  add_test(NAME process COMMAND normkit_process_tests --gtest_brief=1 --gtest_filter=${quick})
  set_tests_properties(process PROPERTIES LABELS process)
  add_slow_test(slow_process normkit_process_tests process)
endif()

if(NORMKIT_HAS_WEBGPU)
  # A software adapter takes about a second to compile each of some thousands of shaders.
  string(JOIN ":" chosen
    "WebGpu.*" "WebGpuRange.*/webgpu" "SharedDevice.*/webgpu" "BackwardUnavailable.*"
    "HardCases.AsGiven/webgpu*" "Memory.*/webgpu*" "BadArgument.*/webgpu*"
    "ActivationRange.*/webgpu_float32" "Epilogue.EachActivation/webgpu_add_layer_norm"
    "OnnxTraining.*/webgpu*" "Statistics.*/webgpu_float32"
    "Property.AnyLayout/webgpu_portable_lrn_float16"
    "Property.AnyLayout/webgpu_portable_add_rms_norm_float16"
    "Property.AnyLayout/webgpu_portable_batch_norm_float16"
    "Neighbours.LayersOfModels/webgpu_rms_norm_bfloat16" "NeighboursBadInput.*/webgpu"
    "Rows.WidthsOfModels/webgpu_layer_norm_bfloat16"
    "ChannelGroups.ChannelsLast/webgpu_group_norm_float32")
  add_shards(webgpu 2 "suite;webgpu" "--gtest_filter=${chosen}")
  add_shards(other_webgpu 1 "suite;webgpu;slow" "--gtest_filter=*webgpu*-${chosen}")
  set_tests_properties(other_webgpu_1_of_1 PROPERTIES TIMEOUT 21600)
endif()
