#include "skip_sum.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <exception>
#include <stdexcept>

#include "core/element.hpp"
#include "core/float_mode.hpp"
#include "normkit/runtime.hpp"
#include "sum_kernels.hpp"
#include "tensors.hpp"

namespace normkit::ort {
namespace {

using Tile = SkipSum::Tile;

/// The float32 sum of a tile this large stays in the nearest caches.
constexpr Index kTileElements = 8192;
/// Fewer take no longer than handing them over does.
constexpr Index kElementsPerThread = 16384;
/// Narrower tiles would use only parts of cache lines.
constexpr Index kLeastTileWidth = 64;

const SumKernels& sum_kernels_for(DType dtype) {
  const std::string set = get_instruction_set();
  const auto place = static_cast<std::size_t>(dtype) - static_cast<std::size_t>(DType::float16);
#ifdef NORMKIT_HAS_AVX512
  if (set == "avx512") return kAvx512Kernels.at(place);
#endif
#ifdef NORMKIT_HAS_AVX2
  if (set == "avx2") return kAvx2Kernels.at(place);
#endif
#ifdef NORMKIT_HAS_NEON
  if (set == "neon") return kNeonKernels.at(place);
#endif
#ifdef NORMKIT_HAS_BASELINE
  if (set == "baseline") return kBaselineKernels.at(place);
#endif
  throw std::logic_error("the plug-in was built without the instruction set " + set);
}

/// Where an element lies in `lines.data`.
Index position(const Lines& lines, Index row, Index column) {
  return (row * lines.row_stride) + (lines.repeats ? 0 : column);
}

/// Calls `work` on up to `count` of the host's threads, and throws an exception that a call threw.
void on_threads(Index count, const ParallelFor& host, const std::function<void()>& work) {
  count = std::min<Index>(count, host.threads);
  if (count <= 1) return work();
  std::vector<std::exception_ptr> failures(static_cast<std::size_t>(count));
  auto attempt = [&](int index) noexcept {
    try {
      work();
    } catch (...) {
      failures[static_cast<std::size_t>(index)] = std::current_exception();
    }
  };
  const ParallelFor::Task task = [](void* erased, int index) {
    (*static_cast<decltype(attempt)*>(erased))(index);
  };
  host.run(host.user, static_cast<int>(count), task, &attempt);
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

/// One thread's work on tiles of up to `capacity` elements.
class TileWorker {
 public:
  TileWorker(const SkipSum& whole, const SkipSum::Normalize& normalize, Index capacity)
      : whole_(whole),
        normalize_(normalize),
        kernels_(sum_kernels_for(whole.x.dtype)),
        wide_(DType::float32, {capacity}) {}

  void run(const Tile& tile) const {
    if (run_in_float32(tile)) return;
    for (Index group = tile.first; group < tile.first + tile.count; ++group) {
      const Tile alone = {tile.sample, group, 1};
      if (!run_in_float32(alone)) run_in_float64(alone);
    }
  }

 private:
  template <class View>
  [[nodiscard]] Lines lines_of(const View& view, const Tile& tile) const {
    const Index first = (tile.sample * view.strides[0]) +
                        (tile.first * whole_.group_length * view.strides[whole_.axis]);
    return {element_address(view, first), view.strides[1], view.strides[2] == 0};
  }

  [[nodiscard]] SumBlock block_of(const Tile& tile) const {
    const Index extent = tile.count * whole_.group_length;
    return {.rows = whole_.axis == 1 ? extent : whole_.x.shape[1],
            .length = whole_.axis == 2 ? extent : whole_.x.shape[2],
            .x = lines_of(whole_.x, tile),
            .skip = lines_of(whole_.skip, tile),
            .bias = whole_.bias ? lines_of(*whole_.bias, tile) : Lines(),
            .sum = whole_.sum ? lines_of(*whole_.sum, tile) : Lines(),
            .y = lines_of(whole_.y, tile)};
  }

  /// Gives up, and returns false, if some of the sum isn't finite.
  [[nodiscard]] bool run_in_float32(const Tile& tile) const {
    const SumBlock block = block_of(tile);
    auto* const wide = static_cast<float*>(wide_.view().data);
    if (block.length > 0 && !kernels_.add(block, wide)) return false;
    const MutableTensorView sum(wide, {block.rows, block.length});
    if (whole_.y.dtype == DType::float32) {
      normalize_(tile, sum, {block.y.data, DType::float32, sum.shape, {block.y.row_stride, 1}});
    } else {
      normalize_(tile, sum, sum);
      kernels_.narrow(block, wide);
    }
    return true;
  }

  void run_in_float64(const Tile& tile) const {
    const SumBlock block = block_of(tile);
    const Temporary memory(DType::float64, {block.rows, block.length});
    auto* const wide = static_cast<double*>(memory.view().data);
    const DType dtype = whole_.x.dtype;
    for (Index i = 0; i < block.rows * block.length; ++i) {
      const auto read = [&](const Lines& term) {
        const Index at = position(term, i / block.length, i % block.length);
        return term.data != nullptr ? read_float<double>(term.data, dtype, at) : 0;
      };
      // The two largest come first: if they cancel, they do so exactly.
      std::array terms = {read(block.x), read(block.skip), read(block.bias)};
      for (const std::size_t other : {0U, 1U}) {
        if (std::abs(terms[other]) < std::abs(terms[2])) std::swap(terms[other], terms[2]);
      }
      wide[i] = (terms[0] + terms[1]) + terms[2];
    }
    const auto store = [&](const Lines& to) {
      for (Index i = 0; i < block.rows * block.length; ++i) {
        write_float(to.data, dtype, position(to, i / block.length, i % block.length), wide[i]);
      }
    };
    if (whole_.sum) store(block.sum);
    normalize_(tile, memory.view(), memory.view());
    store(block.y);
  }

  DefaultFloatMode float_mode_;
  const SkipSum& whole_;
  const SkipSum::Normalize& normalize_;
  const SumKernels& kernels_;
  Temporary wide_;
};

}  // namespace

void SkipSum::run(const Normalize& normalize, const Context& context) const {
  const Index groups = x.shape[axis] / group_length;
  if (groups == 0 || x.shape[0] == 0) return;
  const Index group_elements = group_length * x.shape[axis == 1 ? 2 : 1];
  const Index least = axis == 2 ? ceil_div(kLeastTileWidth, group_length) : 1;
  const Index step =
      std::min(groups, std::max(least, kTileElements / std::max<Index>(group_elements, 1)));
  const Index tiles_per_sample = ceil_div(groups, step);
  const Index tiles = x.shape[0] * tiles_per_sample;

  // Runs of tiles keep each thread's reads sequential.
  const Index run = ceil_div<Index>(tiles, 8 * context.parallel_for.threads);
  std::atomic<Index> claimed = 0;
  const Index threads = std::min(tiles, element_count(x.shape) / kElementsPerThread);
  on_threads(threads, context.parallel_for, [&] {
    const TileWorker worker(*this, normalize, step * group_elements);
    for (Index start = claimed.fetch_add(run); start < tiles; start = claimed.fetch_add(run)) {
      for (Index tile = start; tile < std::min(start + run, tiles); ++tile) {
        const Index first = tile % tiles_per_sample * step;
        worker.run({tile / tiles_per_sample, first, std::min(step, groups - first)});
      }
    }
  });
}

TensorView as_float32(const TensorView& parameter, std::vector<float>& storage) {
  if (parameter.dtype == DType::float32) return parameter;
  const DefaultFloatMode float_mode;
  storage.resize(static_cast<std::size_t>(element_count(parameter.shape)));
  sum_kernels_for(parameter.dtype).widen(parameter.data, std::ssize(storage), storage.data());
  return {storage.data(), parameter.shape};
}

}  // namespace normkit::ort
