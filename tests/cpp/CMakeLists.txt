find_package(GTest REQUIRED)

# Built in, so that the binary needs no file beside it.
set(hard_cases_file ${PROJECT_SOURCE_DIR}/tests/data/hard-cases.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${hard_cases_file})
file(READ ${hard_cases_file} hard_cases)
file(CONFIGURE OUTPUT hard_cases.inc CONTENT "R\"json(@hard_cases@)json\"\n" @ONLY)

file(GLOB sources CONFIGURE_DEPENDS support/*.cpp operators/*.cpp)
file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
add_executable(normkit_tests ${sources} ${tests})
normkit_compile_options(normkit_tests)
target_include_directories(normkit_tests PRIVATE . ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(normkit_tests PRIVATE normkit::normkit GTest::gtest_main)
set_target_properties(normkit_tests PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
# The loops over elements are all in support/ and operators/; these files only cost compile time.
set_source_files_properties(${tests} PROPERTIES COMPILE_OPTIONS -O0)

if(NORMKIT_HAS_CUDA)
  target_sources(normkit_tests PRIVATE cuda/stream_test.cpp)
  target_link_libraries(normkit_tests PRIVATE CUDA::cudart_static)
endif()

function(add_shards name shards labels)
  foreach(shard RANGE 1 ${shards})
    math(EXPR index "${shard} - 1")
    add_test(NAME ${name}_${shard}_of_${shards} COMMAND normkit_tests --gtest_brief=1 ${ARGN})
    set_tests_properties(${name}_${shard}_of_${shards} PROPERTIES
      LABELS "${labels}" ENVIRONMENT "GTEST_TOTAL_SHARDS=${shards};GTEST_SHARD_INDEX=${index}")
  endforeach()
endfunction()

set(left_out "*webgpu*")
if(NORMKIT_SANITIZE)
  string(APPEND left_out ":*Large*")
endif()
add_shards(suite 4 suite "--gtest_filter=-${left_out}")

if(NORMKIT_HAS_WEBGPU)
  # A software adapter takes about a second to compile each of some thousands of shaders.
  string(JOIN ":" chosen
    "WebGpu.*" "BackwardUnavailable.*"
    "HardCases.AsGiven/webgpu*" "Memory.*/webgpu*" "BadArgument.*/webgpu*"
    "OnnxTraining.*/webgpu*" "Statistics.*/webgpu_float32"
    "Property.AnyLayout/webgpu_portable_*_float16" "Rows.WidthsOfModels/webgpu_layer_norm_*"
    "ChannelGroups.ChannelsLast/webgpu_group_norm_float32")
  add_shards(webgpu 2 "suite;webgpu" "--gtest_filter=${chosen}")
  add_shards(other_webgpu 1 "suite;webgpu;slow" "--gtest_filter=*webgpu*-${chosen}")
  set_tests_properties(other_webgpu_1_of_1 PROPERTIES TIMEOUT 21600)
endif()
