target_sources(normkit PRIVATE operators.cpp stages.cpp)
