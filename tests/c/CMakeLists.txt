find_package(Threads REQUIRED)

foreach(name interface backward bad_input struct_size)
  normkit_add_program_test(c_${name} c ${name}_test.c)
endforeach()

normkit_add_program_test(c_interface_as_built_for_0_1 c interface_test.c)
target_include_directories(c_interface_as_built_for_0_1 BEFORE PRIVATE release_0_1)

target_link_libraries(c_bad_input PRIVATE Threads::Threads)
set_source_files_properties(interface_test.c PROPERTIES
  COMPILE_DEFINITIONS EXPECTED_VERSION="${PROJECT_VERSION}")
