# Sets NORMKIT_HIGHWAY_INCLUDE_DIR. Only Highway's headers are used, so nothing built here depends
# on its shared library.
find_path(NORMKIT_HIGHWAY_INCLUDE_DIR hwy/highway.h DOC "The folder that holds hwy/highway.h")

if(NOT NORMKIT_HIGHWAY_INCLUDE_DIR)
  set(version 1.4.0)
  set(checksum e72241ac9524bb653ae52ced768b508045d4438726a303f10181a38f764a453c)
  set(folder ${PROJECT_BINARY_DIR}/highway)
  message(STATUS "Highway is not installed; downloading ${version}")
  file(DOWNLOAD https://github.com/google/highway/archive/refs/tags/${version}.tar.gz
       ${folder}/source.tar.gz STATUS status INACTIVITY_TIMEOUT 30 TLS_VERIFY ON)
  list(POP_FRONT status code reason)
  if(code EQUAL 0)
    file(SHA256 ${folder}/source.tar.gz found)
    set(reason "its checksum is wrong")
  endif()
  if(NOT code EQUAL 0 OR NOT found STREQUAL checksum)
    message(FATAL_ERROR
      "normkit needs Highway 1.0.3 or newer, and could not download it (${reason}). Install "
      "libhwy-dev (Debian, Ubuntu), highway-devel (Fedora), highway (Homebrew) or libhwy "
      "(conda-forge), or name its prefix in CMAKE_PREFIX_PATH.")
  endif()
  file(ARCHIVE_EXTRACT INPUT ${folder}/source.tar.gz DESTINATION ${folder})
  set(NORMKIT_HIGHWAY_INCLUDE_DIR ${folder}/highway-${version}
      CACHE PATH "The folder that holds hwy/highway.h" FORCE)
endif()
