target_sources(normkit PRIVATE operators.cpp stages.cpp)

# Clang 19 warns of a deprecated call within the stable_sort of GCC 12's library.
set_source_files_properties(stages.cpp TARGET_DIRECTORY normkit PROPERTIES
  COMPILE_OPTIONS $<$<CXX_COMPILER_ID:Clang>:-Wno-deprecated-declarations>)
