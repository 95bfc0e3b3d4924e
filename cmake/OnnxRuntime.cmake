# Finds ONNX Runtime's headers as NORMKIT_ONNXRUNTIME asks, and sets NORMKIT_HAS_ONNXRUNTIME. The
# plug-in links to nothing of the runtime's.
set(NORMKIT_HAS_ONNXRUNTIME OFF)
if(NORMKIT_ONNXRUNTIME)
  find_path(NORMKIT_ONNXRUNTIME_INCLUDE_DIR onnxruntime_c_api.h
            PATH_SUFFIXES onnxruntime onnxruntime/core/session
            DOC "The folder that holds ONNX Runtime's onnxruntime_c_api.h")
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
