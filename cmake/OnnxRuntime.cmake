# Finds ONNX Runtime's headers as NORMKIT_ONNXRUNTIME asks, and sets NORMKIT_HAS_ONNXRUNTIME. The
# plug-in links to nothing of the runtime's.
include(${CMAKE_CURRENT_LIST_DIR}/Headers.cmake)

macro(normkit_find_onnxruntime)
  find_path(NORMKIT_ONNXRUNTIME_INCLUDE_DIR onnxruntime_c_api.h PATHS ${ARGN}
            PATH_SUFFIXES onnxruntime onnxruntime/core/session
            DOC "The folder that holds ONNX Runtime's onnxruntime_c_api.h")
endmacro()

function(normkit_download_onnxruntime folder)
  set(url https://raw.githubusercontent.com/microsoft/onnxruntime/v1.24.2/include/onnxruntime)
  normkit_download(${url}/core/session/onnxruntime_ep_c_api.h
                   e94ac3490697bdb107844fa9d403952ee7136134132a057eae5c1207b57ce352
                   ${folder}/onnxruntime_ep_c_api.h reason)
  if(NOT reason)
    normkit_download(${url}/core/session/onnxruntime_c_api.h
                     9ed0d7054a4e74249467365b25b415d36f51a44a6349e2a994a1812e4723d1e2
                     ${folder}/onnxruntime_c_api.h reason)
  endif()
  if(reason)
    message(STATUS "normkit: could not download ONNX Runtime's headers (${reason})")
  endif()
endfunction()

set(NORMKIT_HAS_ONNXRUNTIME OFF)
if(NORMKIT_ONNXRUNTIME)
  normkit_find_onnxruntime()
  # The runtime's wheels have no headers, and pip would not show that the plug-in is left out.
  if(NOT NORMKIT_ONNXRUNTIME_INCLUDE_DIR AND SKBUILD_STATE MATCHES "^(wheel|editable)$")
    normkit_unpack_package(ONNX_RUNTIME prefix)
    normkit_find_onnxruntime("${prefix}/include")
  endif()
  if(NOT NORMKIT_ONNXRUNTIME_INCLUDE_DIR AND SKBUILD_STATE MATCHES "^(wheel|editable)$")
    normkit_download_onnxruntime(${PROJECT_BINARY_DIR}/onnxruntime-headers)
    normkit_find_onnxruntime(${PROJECT_BINARY_DIR}/onnxruntime-headers)
  endif()
  if(NORMKIT_ONNXRUNTIME_INCLUDE_DIR)
    file(STRINGS ${NORMKIT_ONNXRUNTIME_INCLUDE_DIR}/onnxruntime_c_api.h mark
         REGEX "^#define ORT_API_VERSION ")
    string(REGEX MATCH "[0-9]+" api_version "${mark}")
    if(api_version GREATER_EQUAL 24)
      set(NORMKIT_HAS_ONNXRUNTIME ON)
    endif()
  endif()
endif()

if(NORMKIT_ONNXRUNTIME AND NOT NORMKIT_HAS_ONNXRUNTIME)
  set(remedy "Install conda-forge's onnxruntime-cpp, or unpack a release of ONNX Runtime, and add "
             "its folder to CMAKE_PREFIX_PATH.")
  if(NORMKIT_ONNXRUNTIME STREQUAL "AUTO")
    message(STATUS "normkit: the headers of ONNX Runtime 1.24 or newer were not found, so its "
                   "plug-in is left out. " ${remedy})
  else()
    message(FATAL_ERROR "NORMKIT_ONNXRUNTIME is ON, but needs the headers of ONNX Runtime 1.24 or "
                        "newer. " ${remedy})
  endif()
endif()
