target_sources(normkit PRIVATE
  arguments.cpp by_name.cpp defaults.cpp memory.cpp onnx.cpp operators.cpp runtime.cpp status.cpp)
foreach(part MAJOR MINOR PATCH)
  set_property(SOURCE runtime.cpp TARGET_DIRECTORY normkit APPEND PROPERTY
    COMPILE_DEFINITIONS PROJECT_VERSION_${part}=${PROJECT_VERSION_${part}})
endforeach()
