target_sources(normkit PRIVATE arguments.cpp backward.cpp operators.cpp runtime.cpp status.cpp)
