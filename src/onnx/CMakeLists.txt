target_sources(normkit PRIVATE
  attributes.cpp
  axis_operators.cpp
  channel_operators.cpp
  node.cpp
  operator.cpp
  skip_operators.cpp
  steps.cpp)
