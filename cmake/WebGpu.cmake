# Finds wgpu-native's headers as NORMKIT_WEBGPU asks, and sets NORMKIT_HAS_WEBGPU. The library itself
# is loaded at run time.
set(has_webgpu OFF)
if(NORMKIT_WEBGPU AND CMAKE_SIZEOF_VOID_P EQUAL 8)
  # The wgpu package for Python carries them.
  include(${CMAKE_CURRENT_LIST_DIR}/Headers.cmake)
  normkit_find_python_package(wgpu package)
  find_path(NORMKIT_WGPU_INCLUDE_DIR wgpu.h HINTS "${package}/resources" PATH_SUFFIXES webgpu
            DOC "The folder that holds wgpu-native's wgpu.h and webgpu.h")
  if(NORMKIT_WGPU_INCLUDE_DIR)
    # The headers name no version. Of those from 27 on, only 27 has this type.
    file(STRINGS ${NORMKIT_WGPU_INCLUDE_DIR}/webgpu.h mark REGEX "struct WGPUInstanceCapabilities ")
    if(mark)
      set(has_webgpu ON)
    endif()
  endif()
endif()

if(NOT has_webgpu AND NORMKIT_WEBGPU STREQUAL "AUTO")
  message(STATUS "normkit: wgpu-native 27 was not found, so the WebGPU back end is left out")
elseif(NOT has_webgpu AND NORMKIT_WEBGPU)
  message(FATAL_ERROR "NORMKIT_WEBGPU is ON, but needs a 64-bit target and the headers of "
    "wgpu-native 27. Name their folder in NORMKIT_WGPU_INCLUDE_DIR.")
endif()
set(NORMKIT_HAS_WEBGPU ${has_webgpu} CACHE INTERNAL "Whether the WebGPU back end is built")
