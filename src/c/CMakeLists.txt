target_sources(normkit PRIVATE arguments.cpp operators.cpp runtime.cpp status.cpp)
