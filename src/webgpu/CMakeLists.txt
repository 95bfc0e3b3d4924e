if(NOT EMSCRIPTEN)  # js/core/gpu_backend.cpp stands in for native/.
  target_sources(normkit PRIVATE native/exit.cpp native/left_out.cpp)
endif()
if(NORMKIT_HAS_WEBGPU)
  target_sources(normkit PRIVATE
    native/api.cpp
    native/backend.cpp
    native/connection.cpp
    native/devices.cpp
    native/executor.cpp
    native/interop.cpp
    native/memory.cpp)
  target_include_directories(normkit SYSTEM PRIVATE ${NORMKIT_WGPU_INCLUDE_DIR})
  set_source_files_properties(native/left_out.cpp TARGET_DIRECTORY normkit PROPERTIES
    COMPILE_DEFINITIONS NORMKIT_HAS_WEBGPU)
  target_link_libraries(normkit PRIVATE ${CMAKE_DL_LIBS})
endif()

target_sources(normkit PRIVATE
  planner/backend.cpp
  planner/bindings.cpp
  planner/builder.cpp
  planner/capabilities.cpp
  planner/elementwise.cpp
  planner/neighbours.cpp
  planner/normalization.cpp
  planner/program.cpp
  planner/shape.cpp
  planner/tiling.cpp)

file(GLOB shaders CONFIGURE_DEPENDS shaders/*.wgsl)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${shaders})
set(table)
foreach(shader IN LISTS shaders)
  cmake_path(GET shader STEM name)
  file(READ ${shader} text)
  # Browsers download this text.
  string(REGEX REPLACE " *//[^\n]*" "" text "${text}")
  string(REGEX REPLACE "\n[ \n]+" "\n" text "${text}")
  string(APPEND table "{\"${name}\", R\"wgsl(${text})wgsl\"},\n")
endforeach()
file(CONFIGURE OUTPUT shaders.inc CONTENT "@table@" @ONLY)
set_source_files_properties(planner/program.cpp TARGET_DIRECTORY normkit PROPERTIES
  INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
