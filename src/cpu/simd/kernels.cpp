// Defines the table that NORMKIT_KERNEL_TABLE names.
#include "cpu/simd/lrn.hpp"
#include "cpu/simd/normalize.hpp"

namespace normkit::cpu {
namespace {

template <class T>
constexpr Kernels kKernels = {.rows = normalize_tile<T, Rows<T>>,
                              .columns = normalize_tile<T, Columns<T>>,
                              .blend = blend_line<T>,
                              .lrn_across_lines = Lrn<T>::across_lines,
                              .lrn_along_lines = Lrn<T>::along_lines};

}  // namespace

constinit const KernelTable NORMKIT_KERNEL_TABLE = {kKernels<Float16>, kKernels<BFloat16>,
                                                    kKernels<float>, kKernels<double>};

}  // namespace normkit::cpu
