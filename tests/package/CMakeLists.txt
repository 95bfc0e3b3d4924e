# Builds the examples as a user would. Tests labelled `slow` compile the library a second time.
find_program(NORMKIT_PKG_CONFIG NAMES pkg-config pkgconf)

set(example_C ${PROJECT_SOURCE_DIR}/examples/layer_norm.c)
set(example_CXX ${PROJECT_SOURCE_DIR}/examples/any_device.cpp)
set(standard_C c99)
set(standard_CXX c++20)
set(consumer ${CMAKE_CURRENT_SOURCE_DIR}/consumer)
set(here ${CMAKE_CURRENT_BINARY_DIR})

# A consumer has this build's compilers, and finds Highway where this build did.
set(settings "")
foreach(name CMAKE_C_COMPILER CMAKE_CXX_COMPILER CMAKE_C_COMPILER_LAUNCHER
             CMAKE_CXX_COMPILER_LAUNCHER CMAKE_MAKE_PROGRAM CMAKE_INSTALL_LIBDIR CMAKE_BUILD_TYPE)
  if(${name})
    string(APPEND settings "set(${name} [[${${name}}]] CACHE STRING \"\")\n")
  endif()
endforeach()
string(APPEND settings "set(CMAKE_PREFIX_PATH [[${CMAKE_PREFIX_PATH}]] CACHE STRING \"\")\n")
file(CONFIGURE OUTPUT settings.cmake CONTENT "${settings}" @ONLY)

# Configures, builds and runs the consumer; the remaining arguments are for CMake.
function(add_consumer_test name language)
  add_test(NAME ${name} COMMAND ${CMAKE_CTEST_COMMAND}
    --build-and-test ${consumer} ${here}/${name} --build-generator ${CMAKE_GENERATOR} --build-noclean
    --build-options -C ${here}/settings.cmake -DLANGUAGE=${language} -DEXAMPLE=${example_${language}}
                    ${ARGN}
    --test-command consumer)
endfunction()

# Installs the library of this kind from `build`, and uses it in each way from each language.
function(add_installation_tests kind build labels)
  set(libdir ${here}/${kind}/${CMAKE_INSTALL_LIBDIR})
  add_test(NAME install_${kind} COMMAND ${CMAKE_COMMAND} -DBUILD=${build} -DPREFIX=${here}/${kind}
                                        -P ${CMAKE_CURRENT_SOURCE_DIR}/install.cmake)
  set_tests_properties(install_${kind} PROPERTIES FIXTURES_SETUP ${kind} LABELS "${labels}")

  foreach(language C CXX)
    set(find_package find_package_${kind}_${language})
    set(pkg_config pkg_config_${kind}_${language})
    add_consumer_test(${find_package} ${language} -Dnormkit_ROOT=${here}/${kind})
    if(NORMKIT_PKG_CONFIG)
      add_test(NAME ${pkg_config} COMMAND ${CMAKE_COMMAND}
        -DPKG_CONFIG=${NORMKIT_PKG_CONFIG} -DLIBDIR=${libdir} -DCOMPILER=${CMAKE_${language}_COMPILER}
        -DSTANDARD=${standard_${language}} -DEXAMPLE=${example_${language}}
        -DPROGRAM=${here}/${pkg_config} -P ${CMAKE_CURRENT_SOURCE_DIR}/pkg_config.cmake)
    else()
      add_test(NAME ${pkg_config} COMMAND ${CMAKE_COMMAND} -E echo "needs pkg-config")
      set_tests_properties(${pkg_config} PROPERTIES SKIP_REGULAR_EXPRESSION "needs")
    endif()
    set_tests_properties(${find_package} ${pkg_config} PROPERTIES
      FIXTURES_REQUIRED ${kind} LABELS "${labels}")
  endforeach()
endfunction()

get_target_property(library_type normkit TYPE)
string(COMPARE EQUAL ${library_type} STATIC_LIBRARY other_is_shared)
set(kinds shared static)
if(other_is_shared)
  list(REVERSE kinds)
endif()
list(POP_FRONT kinds own_kind other_kind)

if(NORMKIT_INSTALL)
  add_installation_tests(${own_kind} ${PROJECT_BINARY_DIR} package)
endif()

# The kernels for AVX would only add minutes.
set(from_source -DNORMKIT_SOURCE=${PROJECT_SOURCE_DIR} -DNORMKIT_CUDA=OFF -DNORMKIT_AVX2=OFF
                -DNORMKIT_AVX512=OFF)
add_test(NAME add_subdirectory_configures COMMAND ${CMAKE_COMMAND} --fresh -G ${CMAKE_GENERATOR}
  -S ${consumer} -B ${here}/add_subdirectory_configures -C ${here}/settings.cmake
  -DLANGUAGE=CXX -DEXAMPLE=${example_CXX} ${from_source})
set_tests_properties(add_subdirectory_configures PROPERTIES LABELS package)

# One more build, kept between runs, serves both add_subdirectory and the other kind of library.
add_consumer_test(add_subdirectory_builds CXX ${from_source} -DNORMKIT_INSTALL=ON
                  -DBUILD_SHARED_LIBS=${other_is_shared})
set_tests_properties(add_subdirectory_builds PROPERTIES
  FIXTURES_SETUP second_build LABELS "package;slow")
add_installation_tests(${other_kind} ${here}/add_subdirectory_builds "package;slow")
set_tests_properties(install_${other_kind} PROPERTIES FIXTURES_REQUIRED second_build)
