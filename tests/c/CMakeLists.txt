find_package(Threads REQUIRED)

foreach(name interface backward bad_input struct_size)
  normkit_add_program_test(c_${name} c ${name}_test.c)
endforeach()

foreach(name interface backward)
  normkit_add_program_test(c_${name}_as_built_for_0_1 c ${name}_test.c)
  target_include_directories(c_${name}_as_built_for_0_1 BEFORE PRIVATE release_0_1)
endforeach()

target_link_libraries(c_bad_input PRIVATE Threads::Threads)
set_source_files_properties(interface_test.c PROPERTIES
  COMPILE_DEFINITIONS EXPECTED_VERSION="${PROJECT_VERSION}")
