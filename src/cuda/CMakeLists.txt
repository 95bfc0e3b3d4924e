target_sources(normkit PRIVATE
  backend.cpp
  backward/backend.cpp
  column_schedule.cpp
  device.cpp
  driver.cpp
  lookahead.cpp
  lrn_schedule.cpp
  row_schedule.cpp
  scratch.cpp)
target_compile_definitions(normkit PRIVATE NORMKIT_HAS_CUDA)
target_link_libraries(normkit PRIVATE CUDA::cudart_static)

add_library(normkit_kernels_cuda OBJECT
  backward/finish.cu
  backward/lrn.cu
  backward/mend.cu
  backward/rows.cu
  backward/sweep.cu
  kernels/blend.cu
  kernels/columns.cu
  kernels/grid_rows.cu
  kernels/lrn_registers.cu
  kernels/lrn_tiled.cu
  kernels/merge.cu
  kernels/packed_rows.cu
  kernels/probe.cu
  kernels/ragged_rows.cu
  kernels/register_rows.cu
  kernels/short_groups.cu)
normkit_compile_options(normkit_kernels_cuda)
target_include_directories(normkit_kernels_cuda PRIVATE .. ${PROJECT_SOURCE_DIR}/include)
# Every fused multiply-add is written out, so that all kernels round alike.
target_compile_options(normkit_kernels_cuda PRIVATE
  -std=c++20 --expt-relaxed-constexpr --fmad=false --ftz=false --prec-div=true --prec-sqrt=true
  -Xfatbin=-compress-all)
target_sources(normkit PRIVATE $<TARGET_OBJECTS:normkit_kernels_cuda>)
