# A wheel for Python 3.12 or newer has the stable ABI, which nanobind uses if it has this component.
find_package(Python 3.10 REQUIRED
             COMPONENTS Interpreter Development.Module NumPy ${SKBUILD_SABI_COMPONENT})
if(NOT nanobind_ROOT AND NOT nanobind_DIR)
  execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
find_package(nanobind CONFIG QUIET)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "The Python package needs: ${Python_EXECUTABLE} -m pip install nanobind")
endif()

nanobind_add_module(normkit_python
  STABLE_ABI NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN normkit
  src/adapted_library.cpp
  src/argument.cpp
  src/array.cpp
  src/call.cpp
  src/conversion.cpp
  src/cupy_library.cpp
  src/dlpack.cpp
  src/explainer.cpp
  src/keywords.cpp
  src/library.cpp
  src/module.cpp
  src/numpy_library.cpp
  src/onnx.cpp
  src/operator_call.cpp
  src/signature.cpp
  src/torch_autograd.cpp
  src/torch_library.cpp
  src/torch_route.cpp
  src/torch_running.cpp
  src/torch_threads.cpp
  src/tracing.cpp
  src/webgpu.cpp)
normkit_compile_options(normkit_python)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # GCC copies a view with `rep movsq`, which is slow enough to start that a small call shows it.
  target_compile_options(normkit_python PRIVATE -mmemcpy-strategy=libcall:-1:noalign)
endif()
# Python::NumPy would link one version's Python library on Windows.
target_include_directories(normkit_python SYSTEM PRIVATE ${Python_NumPy_INCLUDE_DIRS})
target_link_libraries(normkit_python PRIVATE normkit::normkit ${CMAKE_DL_LIBS})

include(${PROJECT_SOURCE_DIR}/cmake/Xla.cmake)
if(NORMKIT_HAS_JAX)
  target_sources(normkit_python PRIVATE src/xla.cpp)
  set_source_files_properties(src/module.cpp PROPERTIES COMPILE_DEFINITIONS NORMKIT_HAS_JAX)
  target_include_directories(normkit_python SYSTEM PRIVATE ${NORMKIT_XLA_INCLUDE_DIR})
endif()

# Nothing else in the process may bind to the module's own code. Windows exports only what is marked.
if(APPLE)
  target_link_options(normkit_python PRIVATE "LINKER:-exported_symbol,_PyInit__native")
elseif(UNIX)
  target_link_options(normkit_python PRIVATE
                      "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/src/exports.map")
endif()

# The generator expression keeps multi-configuration generators from adding a folder.
set(package "${CMAKE_CURRENT_BINARY_DIR}/normkit")
set_target_properties(normkit_python PROPERTIES
  OUTPUT_NAME _native
  LIBRARY_OUTPUT_DIRECTORY "$<1:${package}>")

if(SKBUILD)
  # A wheel can't hold the links of a versioned library. The name keeps it apart from a system's.
  set_property(TARGET normkit PROPERTY VERSION)
  set_property(TARGET normkit PROPERTY SOVERSION)
  set_target_properties(normkit PROPERTIES OUTPUT_NAME normkit_core)
  set_target_properties(normkit_python PROPERTIES
    INSTALL_RPATH $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)
  # An import library is of another component, and so stays out of the wheel.
  install(TARGETS normkit normkit_python
          LIBRARY DESTINATION normkit COMPONENT python
          RUNTIME DESTINATION normkit COMPONENT python)
  # The module holds nanobind and its hash map, whose licences ask for their notices.
  file(GLOB notice "${NB_DIR}/../nanobind-*.dist-info/licenses/LICENSE")
  install(FILES ${notice} DESTINATION normkit/licenses/nanobind COMPONENT python)
  file(READ "${NB_DIR}/ext/robin_map/include/tsl/robin_map.h" header)
  string(REGEX REPLACE "\\*/.*" "*/\n" notice "${header}")
  file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/robin_map.txt" "${notice}")
  install(FILES "${CMAKE_CURRENT_BINARY_DIR}/robin_map.txt" DESTINATION normkit/licenses
          COMPONENT python)
else()
  # Links to the sources make <build>/python importable, with edits live.
  file(MAKE_DIRECTORY "${package}")
  file(GLOB entries CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/normkit" normkit/*)
  list(REMOVE_ITEM entries __pycache__)
  foreach(entry IN LISTS entries)
    file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/normkit/${entry}" "${package}/${entry}" SYMBOLIC)
  endforeach()
endif()
