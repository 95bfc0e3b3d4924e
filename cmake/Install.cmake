# Installs the library and its headers, with files for find_package and pkg-config. Neither file
# names the prefix, so an installation can be moved.
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/normkit)
set(pkg_config_dir ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
get_target_property(library_type normkit TYPE)
string(COMPARE EQUAL ${library_type} STATIC_LIBRARY is_static)
set(needs_cuda_runtime OFF)
set(pkg_config_flags "")
set(pkg_config_libraries "")

# A static library leaves its own dependencies to the program's link.
if(is_static)
  set(pkg_config_flags -DNORMKIT_STATIC)
  if(NORMKIT_HAS_CUDA)
    set(needs_cuda_runtime ON)
    cmake_path(GET CMAKE_CUDA_COMPILER PARENT_PATH nvcc_dir)
    cmake_path(GET nvcc_dir PARENT_PATH cuda_root)
    get_target_property(cuda_runtime CUDA::cudart_static IMPORTED_LOCATION)
    cmake_path(GET cuda_runtime PARENT_PATH cuda_library_dir)
    list(APPEND pkg_config_libraries -L${cuda_library_dir} -lcudart_static)
    if(UNIX)
      list(APPEND pkg_config_libraries -lrt)
    endif()
  endif()

  # What the C++ compiler links by itself, and a C compiler doesn't.
  set(cxx_runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
  list(REMOVE_ITEM cxx_runtime ${CMAKE_C_IMPLICIT_LINK_LIBRARIES})
  list(REMOVE_DUPLICATES cxx_runtime)
  foreach(library IN LISTS cxx_runtime)
    target_link_libraries(normkit INTERFACE $<INSTALL_INTERFACE:$<$<LINK_LANGUAGE:C>:${library}>>)
  endforeach()
  list(APPEND cxx_runtime ${CMAKE_DL_LIBS})
  if(WIN32)
    list(APPEND cxx_runtime synchronization)
  endif()
  list(TRANSFORM cxx_runtime PREPEND -l REGEX "^[^-/]")
  list(APPEND pkg_config_libraries ${cxx_runtime} -pthread)
endif()
if(NORMKIT_SANITIZE)
  list(APPEND pkg_config_libraries -fsanitize=${NORMKIT_SANITIZE})
endif()
list(JOIN pkg_config_libraries " " pkg_config_libraries)
cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}
           OUTPUT_VARIABLE include_dir_from_lib_dir)

set(generated ${PROJECT_BINARY_DIR}/package)
configure_file(${CMAKE_CURRENT_LIST_DIR}/normkit.pc.in ${generated}/normkit.pc @ONLY)
configure_file(${CMAKE_CURRENT_LIST_DIR}/normkitConfig.cmake.in ${generated}/normkitConfig.cmake
               @ONLY)
write_basic_package_version_file(${generated}/normkitConfigVersion.cmake
                                 COMPATIBILITY SameMajorVersion)

install(TARGETS normkit EXPORT normkitTargets COMPONENT normkit)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/normkit TYPE INCLUDE COMPONENT normkit)
install(EXPORT normkitTargets NAMESPACE normkit:: DESTINATION ${package_dir} COMPONENT normkit)
install(FILES ${generated}/normkitConfig.cmake ${generated}/normkitConfigVersion.cmake
        DESTINATION ${package_dir} COMPONENT normkit)
install(FILES ${generated}/normkit.pc DESTINATION ${pkg_config_dir} COMPONENT normkit)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/normkit
        COMPONENT normkit)
