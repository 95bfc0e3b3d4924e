add_library(normkit
  core/backend.cpp
  core/memory.cpp
  core/plan.cpp
  core/tensor.cpp
  ops/call.cpp
  ops/elementwise.cpp
  ops/grouping.cpp
  ops/lowering.cpp
  ops/lrn.cpp
  ops/merge_moments.cpp
  ops/neighbours.cpp
  ops/normalization.cpp
  ops/operators.cpp
  ops/overlap.cpp
  ops/results.cpp
  ops/tensors.cpp)
add_library(normkit::normkit ALIAS normkit)
normkit_compile_options(normkit)
normkit_precompile_headers(normkit)
set_target_properties(normkit PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
target_compile_features(normkit PUBLIC cxx_std_20)
target_include_directories(normkit
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
set_source_files_properties(core/backend.cpp PROPERTIES
  COMPILE_DEFINITIONS NORMKIT_VERSION_STRING="${PROJECT_VERSION}")
if(EMSCRIPTEN)
  target_sources(normkit PRIVATE platform/wasm.cpp)
else()
  set(system_calls abort_trap.cpp loader.cpp machine.cpp pages.cpp process.cpp sleep.cpp)
  if(WIN32)
    list(TRANSFORM system_calls PREPEND platform/windows/)
    target_link_libraries(normkit PRIVATE synchronization)
  else()
    list(TRANSFORM system_calls PREPEND platform/posix/)
  endif()
  target_sources(normkit PRIVATE platform/host_memory.cpp platform/thread_pool.cpp ${system_calls})
  find_package(Threads REQUIRED)
  target_link_libraries(normkit PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  add_subdirectory(c)
  add_subdirectory(cuda)
endif()

if(NOT BUILD_SHARED_LIBS)
  target_compile_definitions(normkit PUBLIC NORMKIT_STATIC)
elseif(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # The pool's threads outlive dlclose, and so must the code that they run.
  target_link_options(normkit PRIVATE LINKER:-z,nodelete LINKER:--exclude-libs,ALL)
endif()

add_subdirectory(cpu)
add_subdirectory(onnx)
add_subdirectory(webgpu)
