# The schedules need no CUDA, so that every build can explain a call.
target_sources(normkit PRIVATE
  schedules/columns.cpp
  schedules/fused.cpp
  schedules/given.cpp
  schedules/gradients.cpp
  schedules/lookahead.cpp
  schedules/lrn.cpp
  schedules/quick_rows.cpp
  schedules/rows.cpp
  schedules/scheduler.cpp
  schedules/sums.cpp
  schedules/tiles.cpp
  schedules/transposition.cpp
  schedules/units.cpp)
if(NOT NORMKIT_HAS_CUDA)
  return()
endif()

target_sources(normkit PRIVATE backend.cpp device.cpp driver.cpp scratch.cpp)
set_source_files_properties(schedules/scheduler.cpp TARGET_DIRECTORY normkit PROPERTIES
  COMPILE_DEFINITIONS NORMKIT_HAS_CUDA)
target_link_libraries(normkit PRIVATE CUDA::cudart_static)

add_library(normkit_kernels_cuda OBJECT
  kernels/gradient_tiles.cu
  kernels/tiles.cu
  kernels/formed_rows.cu
  kernels/fused_rows.cu
  kernels/fused_gradient_rows.cu
  kernels/careful.cu
  kernels/gradient_lrn.cu
  kernels/gradient_rows.cu
  kernels/gradient_sums.cu
  kernels/short_gradients.cu
  kernels/transposition.cu
  kernels/elementwise.cu
  kernels/columns.cu
  kernels/grid_rows.cu
  kernels/lrn_registers.cu
  kernels/lrn_tiled.cu
  kernels/merge.cu
  kernels/packed_rows.cu
  kernels/probe.cu
  kernels/given.cu
  kernels/quick_rows.cu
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
