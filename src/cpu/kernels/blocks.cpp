// The stages of block_kernels.hpp that lead to gradients, and the table of all.
#include "cpu/kernels/block_results.hpp"

NORMKIT_SIMD_BEGIN

template <class C>
struct GradientStages {
  using V = Vector<C>;
  using Input = Buffered<C>;

  static void weigh(const BlockShape& shape, Input dy, Input slope, const Modulation<C>& given,
                    Input normalized, const BlockGroups<C>& groups, C* g) {
    const Modulation<C> by = given;
    const Index pitch = shape.pitch;
    sum_block<C, 3>(shape, shape.columns_are_groups, groups.totals.data(), 1,
                    [&](Index line, Index i, const auto& /*own*/) NORMKIT_INLINE_LAMBDA {
                      const auto at = [&](Input input) NORMKIT_INLINE_LAMBDA {
                        return load(input.line(line) + i);
                      };
                      const V own_dy = at(dy);
                      const V term =
                          hn::Mul(own_dy, hn::Mul(at(slope), hn::Mul(at(by.scale), at(by.weight))));
                      store(term, g + (line * pitch) + i);
                      return std::array{term, hn::Mul(term, at(normalized)), hn::Abs(own_dy)};
                    });
  }

  static void differentiate(const BlockShape& shape, C* g, Input direction, bool takes_signs,
                            Input dsum, const BlockGroups<C>& all) {
    const BlockGroups<C> groups = all;
    const Index pitch = shape.pitch;
    for_each_with_groups<C>(shape, [&](Index line, Index i, const auto& own) NORMKIT_INLINE_LAMBDA {
      V along = load(direction.line(line) + i);
      if (takes_signs)
        along =
            hn::IfThenZeroElse(hn::Eq(along, splat<C>(0)), hn::CopySignToAbs(splat<C>(1), along));
      C* const at = g + (line * pitch) + i;
      const V rest = hn::NegMulAdd(along, own(groups.b), hn::Sub(load(at), own(groups.a)));
      store(
          hn::MulAdd(hn::Mul(rest, own(groups.gain)), own(groups.scale), load(dsum.line(line) + i)),
          at);
    });
  }

  static void add_products(const BlockShape& shape, Input a, Input b, Input c,
                           const Strided& table) {
    auto* const first = static_cast<double*>(table.data);
    const auto product = [&](Index line, Index i) NORMKIT_INLINE_LAMBDA {
      return hn::Mul(load(a.line(line) + i),
                     hn::Mul(load(b.line(line) + i), load(c.line(line) + i)));
    };
    if (table.stride != 0 && (table.line_stride != 0 || shape.lines == 1)) {
      for (Index line = 0; line < shape.lines; ++line) {
        for (Index i = 0; i < shape.width; i += kLanes<C>)
          add_lanes<C>(product(line, i), shape.width - i,
                       first + (line * table.line_stride) + (i * table.stride), table.stride);
      }
      return;
    }
    const bool sums_columns = table.stride != 0;
    sum_block<C, 1>(shape, sums_columns, &first, sums_columns ? table.stride : table.line_stride,
                    [&](Index line, Index i, const auto& /*own*/)
                        NORMKIT_INLINE_LAMBDA { return std::array{product(line, i)}; });
  }
};

template <class C>
constexpr BlockKernels<C> stages() noexcept {
  using Results = ResultStages<C>;
  BlockKernels<C> all = {Results::read,     Results::write,
                         Results::round,    Results::activate,
                         Results::multiply, Results::sum_moments,
                         nullptr,           Results::modulate,
                         Results::rotate,   Results::largest_magnitude,
                         Results::quantize, nullptr,
                         nullptr,           nullptr};
#ifndef __EMSCRIPTEN__
  all.normalize = Results::normalize;
  all.weigh = GradientStages<C>::weigh;
  all.differentiate = GradientStages<C>::differentiate;
  all.add_products = GradientStages<C>::add_products;
#endif
  return all;
}

NORMKIT_SIMD_END

constinit const normkit::cpu::BlockKernelsByType normkit::cpu::NORMKIT_SET::kBlocks = {
    cpu::stages<float>(), cpu::stages<double>()};
