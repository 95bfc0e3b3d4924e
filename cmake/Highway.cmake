# Sets NORMKIT_HIGHWAY_INCLUDE_DIR. Only Highway's headers are used, so nothing built here depends
# on its shared library.
include(${CMAKE_CURRENT_LIST_DIR}/Headers.cmake)
set(carried ${PROJECT_SOURCE_DIR}/third_party/highway)  # Only in a source archive.
find_path(NORMKIT_HIGHWAY_INCLUDE_DIR hwy/highway.h PATHS ${carried}
          DOC "The folder that holds hwy/highway.h")

if(NOT NORMKIT_HIGHWAY_INCLUDE_DIR AND SKBUILD)
  normkit_unpack_package(HIGHWAY prefix)
  find_path(NORMKIT_HIGHWAY_INCLUDE_DIR hwy/highway.h PATHS "${prefix}/include")
endif()

if(NOT NORMKIT_HIGHWAY_INCLUDE_DIR)
  set(version 1.4.0)
  set(checksum e72241ac9524bb653ae52ced768b508045d4438726a303f10181a38f764a453c)
  set(folder ${PROJECT_BINARY_DIR}/highway)
  message(STATUS "Highway is not installed; downloading ${version}")
  normkit_download(https://github.com/google/highway/archive/refs/tags/${version}.tar.gz
                   ${checksum} ${folder}/source.tar.gz reason)
  if(reason)
    message(FATAL_ERROR
      "normkit needs Highway 1.0.3 or newer, and could not download it (${reason}). Install "
      "libhwy-dev (Debian, Ubuntu), highway-devel (Fedora), highway (Homebrew) or libhwy "
      "(conda-forge), or name its prefix in CMAKE_PREFIX_PATH.")
  endif()
  file(ARCHIVE_EXTRACT INPUT ${folder}/source.tar.gz DESTINATION ${folder})
  set(NORMKIT_HIGHWAY_INCLUDE_DIR ${folder}/highway-${version}
      CACHE PATH "The folder that holds hwy/highway.h" FORCE)
endif()

if(SKBUILD_STATE STREQUAL "sdist" AND NOT NORMKIT_HIGHWAY_INCLUDE_DIR PATH_EQUAL carried)
  file(REMOVE_RECURSE ${carried})
  # Highway has the Apache licence, as normkit does, and each of its files has its own notice.
  file(COPY ${NORMKIT_HIGHWAY_INCLUDE_DIR}/hwy ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${carried})
endif()
