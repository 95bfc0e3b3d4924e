add_library(normkit_onnxruntime MODULE
  api.cpp
  axis_norm.cpp
  blocked_layout.cpp
  channel_norm.cpp
  factory.cpp
  formulas.cpp
  fusion.cpp
  graph.cpp
  group_norm.cpp
  guard.cpp
  kernel.cpp
  matcher.cpp
  operators.cpp
  provider.cpp
  skip_norm.cpp
  skip_sum.cpp
  tail.cpp
  tensors.cpp)
normkit_compile_options(normkit_onnxruntime)
target_include_directories(normkit_onnxruntime SYSTEM PRIVATE ${NORMKIT_ONNXRUNTIME_INCLUDE_DIR})
target_link_libraries(normkit_onnxruntime PRIVATE normkit::normkit)
# It shares headers with the library, but calls only what that exports.
target_include_directories(normkit_onnxruntime PRIVATE ${PROJECT_SOURCE_DIR}/src)

# Its own vector loops are compiled just as each of the library's sets of kernels is.
foreach(set baseline neon avx2 avx512)
  if(NOT TARGET normkit_kernels_${set})
    continue()
  endif()
  set(target normkit_onnxruntime_${set})
  add_library(${target} OBJECT sum_kernels.cpp)
  normkit_compile_options(${target})
  foreach(property COMPILE_DEFINITIONS INCLUDE_DIRECTORIES)
    set_property(TARGET ${target} PROPERTY ${property}
                 $<TARGET_PROPERTY:normkit_kernels_${set},${property}>)
  endforeach()
  if(CMAKE_CXX_COMPILER_ID STREQUAL "MSVC" AND set STREQUAL "avx2")
    target_compile_options(${target} PRIVATE /arch:AVX2)
  endif()
  target_include_directories(${target} SYSTEM PRIVATE ${NORMKIT_HIGHWAY_INCLUDE_DIR})
  target_sources(normkit_onnxruntime PRIVATE $<TARGET_OBJECTS:${target}>)
  string(TOUPPER ${set} name)
  target_compile_definitions(normkit_onnxruntime PRIVATE NORMKIT_HAS_${name})
endforeach()

# Another copy of normkit or Highway in the process must never bind to this one.
if(APPLE)
  target_link_options(normkit_onnxruntime PRIVATE
    "LINKER:-exported_symbol,_CreateEpFactories" "LINKER:-exported_symbol,_ReleaseEpFactory")
  set_target_properties(normkit_onnxruntime PROPERTIES INSTALL_RPATH "@loader_path")
elseif(UNIX)
  target_link_options(normkit_onnxruntime PRIVATE
    "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map" LINKER:-z,nodelete)
  set_target_properties(normkit_onnxruntime PROPERTIES INSTALL_RPATH "$ORIGIN")
endif()

if(NORMKIT_BUILD_TESTS)
  # Gives the linters its flags. The Python tests build it, with the runtime that they have.
  add_library(example_onnxruntime_host OBJECT EXCLUDE_FROM_ALL ../examples/onnxruntime/host.cpp)
  normkit_compile_options(example_onnxruntime_host)
  target_include_directories(example_onnxruntime_host SYSTEM PRIVATE
                             ${NORMKIT_ONNXRUNTIME_INCLUDE_DIR})
endif()

if(TARGET normkit_python)
  add_dependencies(normkit_python normkit_onnxruntime)
  get_target_property(package normkit_python LIBRARY_OUTPUT_DIRECTORY)
  set_target_properties(normkit_onnxruntime PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${package}")
endif()
if(SKBUILD)
  install(TARGETS normkit_onnxruntime LIBRARY DESTINATION normkit COMPONENT python)
elseif(NORMKIT_INSTALL)
  # Beside normkit's own library, which Windows keeps with the programs.
  install(TARGETS normkit_onnxruntime COMPONENT normkit LIBRARY
    DESTINATION $<IF:$<PLATFORM_ID:Windows>,${CMAKE_INSTALL_BINDIR},${CMAKE_INSTALL_LIBDIR}>)
endif()
