# Ways to get a dependency's headers where they are not installed.
include_guard()

# Sets `folder` to that of a Python package, or to nothing.
function(normkit_find_python_package name folder)
  set(found)
  if(Python_EXECUTABLE)
    execute_process(COMMAND ${Python_EXECUTABLE} -c
      "from importlib.util import find_spec; print(*find_spec('${name}').submodule_search_locations)"
      OUTPUT_VARIABLE found OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  endif()
  set(${folder} "${found}" PARENT_SCOPE)
endfunction()

# Sets `prefix` to where a library of scripts/native_packages.py has been unpacked, or to nothing.
function(normkit_unpack_package library prefix)
  set(found)
  if(CMAKE_HOST_UNIX)
    execute_process(COMMAND ${Python_EXECUTABLE} -B -m scripts.headers ${library}
                    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE printed
                    ECHO_OUTPUT_VARIABLE OUTPUT_STRIP_TRAILING_WHITESPACE)
    string(REGEX MATCH "[^\n]*$" found "${printed}")
  endif()
  set(${prefix} "${found}" PARENT_SCOPE)
endfunction()

# Sets `failure` to the reason why `file` could not be had, or to nothing.
function(normkit_download url checksum file failure)
  file(DOWNLOAD ${url} ${file} STATUS status INACTIVITY_TIMEOUT 30 TLS_VERIFY ON)
  list(POP_FRONT status code reason)
  if(code EQUAL 0)
    file(SHA256 ${file} found)
    set(reason "its checksum is wrong")
    if(found STREQUAL checksum)
      set(reason)
    endif()
  endif()
  if(reason)
    file(REMOVE ${file})
  endif()
  set(${failure} "${reason}" PARENT_SCOPE)
endfunction()
