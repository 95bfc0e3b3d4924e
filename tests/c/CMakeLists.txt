find_package(Threads REQUIRED)

foreach(name interface backward bad_input bindings epilogue neighbours struct_size)
  normkit_add_program_test(c_${name} c ${name}_test.c)
endforeach()

foreach(name interface backward)
  normkit_add_program_test(c_${name}_as_built_for_0_1 c ${name}_test.c)
  target_include_directories(c_${name}_as_built_for_0_1 BEFORE PRIVATE release_0_1)
endforeach()

target_link_libraries(c_bad_input PRIVATE Threads::Threads)
set_source_files_properties(interface_test.c PROPERTIES
  COMPILE_DEFINITIONS EXPECTED_VERSION="${PROJECT_VERSION}")

if(NOT NORMKIT_TESTS_PROCESSES)
  return()
endif()
normkit_add_program_test(c_memory process memory_test.c)

if(BUILD_SHARED_LIBS)
  normkit_add_program_test(c_unload process unload_test.c $<TARGET_FILE:normkit>)
  # Linking the library would keep it loaded.
  set_target_properties(c_unload PROPERTIES LINK_LIBRARIES "${CMAKE_DL_LIBS}")
  target_include_directories(c_unload PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_compile_definitions(c_unload PRIVATE _POSIX_C_SOURCE=200809L)

  # Someone else's plug-in with normkit linked into it, and so without normkit's linker options.
  set(kernels "$<FILTER:$<GENEX_EVAL:$<TARGET_PROPERTY:normkit,SOURCES>>,INCLUDE,[.]o$>")
  add_library(c_plug_in MODULE $<TARGET_OBJECTS:normkit> ${kernels})
  set_target_properties(c_plug_in PROPERTIES LINKER_LANGUAGE CXX)
  target_link_libraries(c_plug_in PRIVATE
    Threads::Threads ${CMAKE_DL_LIBS} $<TARGET_NAME_IF_EXISTS:CUDA::cudart_static>)
  target_link_options(c_plug_in PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/plug_in.map)
  add_dependencies(c_plug_in normkit)
  add_dependencies(c_unload c_plug_in)
  add_test(NAME c_unload_plug_in COMMAND c_unload $<TARGET_FILE:c_plug_in>)
  set_tests_properties(c_unload_plug_in PROPERTIES LABELS process)
endif()
