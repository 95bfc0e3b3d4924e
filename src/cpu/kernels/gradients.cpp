// The kernels of a backward pass. Each takes one line, whose coefficients are known.
#include "cpu/gradient_kernels.hpp"
#include "cpu/kernels/elements.hpp"
#include "cpu/kernels/vector_math.hpp"

NORMKIT_SIMD_BEGIN

template <class C>
HWY_NOINLINE Vector<C> any_slope(const Epilogue& epilogue, Vector<C> y) {
  with_activation(epilogue.activation, [&](auto chosen) NORMKIT_INLINE_LAMBDA {
    y = VectorActivations<C>::template slope<chosen()>(y, splat(epilogue.slope_as<C>()));
  });
  return y;
}

template <class T, class Extent>
NORMKIT_INLINE Vector<Compute<T>> load_dy(const Line& line, Index i, Extent extent) {
  if (sizeof(T) == 2 && line.wide_dy != nullptr)
    return load(static_cast<const Compute<T>*>(line.wide_dy) + i, extent);
  return load(static_cast<const T*>(line.dy) + i, extent);
}

enum class Form : std::uint8_t {
  plain,  ///< One group, a weight for each element, a dy of x's type, and neither an activation nor
          ///< signs.
  any,    ///< One group.
  varying,  ///< Each element has its own coefficients.
};

template <class T, Form kForm>
class LineKernel {
  static constexpr bool kIsPlain = kForm == Form::plain;
  static constexpr bool kVaries = kForm == Form::varying;
  using C = Compute<T>;
  using V = Vector<C>;
  static constexpr Index kStep = kLanes<C>;
  static constexpr Index kChain = 8;
  enum : std::uint8_t { kScale, kPivot, kGain, kShift, kA, kB };

 public:
  NORMKIT_INLINE explicit LineKernel(const Line& line) : line_(line) {
    if constexpr (!kVaries) {
#pragma GCC unroll 8
      for (int number = 0; number < kCoefficients; ++number)
        constants_[number] = splat(*static_cast<const C*>(line.coefficients[number]));
    }
  }

  NORMKIT_INLINE GradientSums<double> sum() const {
    const Tag<C> d;
    V first = hn::Zero(d);
    V second = first;
    V first_excess = first;
    V second_excess = first;
    for (Index begin = 0; begin < line_.length; begin += kChain * kStep) {
      V plain = hn::Zero(d);
      V weighted = plain;
      const Index end = std::min(line_.length, begin + (kChain * kStep));
      for_each_vector<C>(begin, end, [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
        const Terms terms = terms_at(i, extent);
        plain = hn::Add(plain, terms.g);
        weighted = hn::MulAdd(terms.g, terms.normalized, weighted);
      });
      add_compensated(plain, first, first_excess);
      add_compensated(weighted, second, second_excess);
    }
    return {hn::GetLane(hn::SumOfLanes(d, first)), hn::GetLane(hn::SumOfLanes(d, second))};
  }

  NORMKIT_INLINE void accumulate() const {
    for_each_vector<C>(0, line_.length, [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
      const Terms terms = terms_at(i, extent);
      add_to_sums(i, terms.g, terms.normalized);
    });
  }

  NORMKIT_INLINE void apply() const {
    for_each_vector<C>(0, line_.length, [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
      const auto [x, normalized, dy, g] = terms_at(i, extent);
      if (line_.plain_sums != nullptr) add_to_sums(i, dy, normalized);
      V direction = normalized;
      if (!kIsPlain && line_.takes_signs)
        direction = hn::IfThenZeroElse(hn::Eq(x, splat<C>(0)), hn::CopySign(splat<C>(1), x));
      const V rest = hn::NegMulAdd(direction, coefficient(kB, i, extent),
                                   hn::Sub(g, coefficient(kA, i, extent)));
      V dx = hn::Mul(hn::Mul(rest, coefficient(kGain, i, extent)), coefficient(kScale, i, extent));
      if (line_.dsum != nullptr)
        dx = hn::Add(dx, load(static_cast<const T*>(line_.dsum) + i, extent));
      store(dx, static_cast<T*>(line_.dx) + i, extent);
    });
  }

 private:
  /// All are 0 beyond the end of the line.
  struct Terms {
    V x;
    V normalized;
    V dy;
    V g;
  };

  template <class Extent>
  NORMKIT_INLINE V coefficient(int number, Index i, Extent extent) const {
    if constexpr (!kVaries) return constants_[number];
    return load(static_cast<const C*>(line_.coefficients[number]) + i, extent);
  }

  template <class Extent>
  static NORMKIT_INLINE V value(const Values& values, Index i, Extent extent) {
    return load(static_cast<const C*>(values.data) + (kIsPlain ? i : i & values.mask), extent);
  }

  template <class Extent>
  NORMKIT_INLINE Terms terms_at(Index i, Extent extent) const {
    prefetch(line_.wanted, i * static_cast<Index>(sizeof(T)));
    if constexpr (kIsPlain) prefetch(line_.also_wanted, i * static_cast<Index>(sizeof(T)) / 2);
    const V x = load(static_cast<const T*>(line_.x) + i, extent);
    V normalized =
        hn::MulAdd(hn::MulSub(x, coefficient(kScale, i, extent), coefficient(kPivot, i, extent)),
                   coefficient(kGain, i, extent), coefficient(kShift, i, extent));
    if constexpr (std::is_same_v<Extent, Part>)
      normalized = hn::IfThenElseZero(first_lanes<C>(extent.count), normalized);
    V dy =
        kIsPlain ? load(static_cast<const T*>(line_.dy) + i, extent) : load_dy<T>(line_, i, extent);
    const V weight = value(line_.weight, i, extent);
    if (!kIsPlain && line_.epilogue != nullptr) {
      const V y = hn::MulAdd(normalized, weight, value(line_.bias, i, extent));
      dy = hn::Mul(dy, line_.epilogue->activation == kInlinedActivation
                           ? VectorActivations<C>::template slope<kInlinedActivation>(y, y)
                           : any_slope<C>(*line_.epilogue, y));
    }
    return {x, normalized, dy, kIsPlain || line_.weighs ? hn::Mul(dy, weight) : dy};
  }

  NORMKIT_INLINE void add_to_sums(Index i, V term, V normalized) const {
    C* const first = static_cast<C*>(line_.plain_sums) + i;
    C* const second = static_cast<C*>(line_.weighted_sums) + i;
    store(hn::Add(load(first), term), first);
    store(hn::MulAdd(term, normalized, load(second)), second);
  }

  const Line line_;             // A copy, which no store can be taken to change.
  V constants_[kCoefficients];  // NOLINT(*-avoid-c-arrays): std::array would drop the
                                // alignment.
};

bool is_plain(const Line& line) {
  return line.weight.mask != 0 && line.weighs && line.epilogue == nullptr &&
         line.wide_dy == nullptr && !line.takes_signs;
}

template <class T>
GradientSums<double> sum_line(const Line& line) {
  if (line.coefficients_vary) return LineKernel<T, Form::varying>(line).sum();
  return is_plain(line) ? LineKernel<T, Form::plain>(line).sum()
                        : LineKernel<T, Form::any>(line).sum();
}

template <class T>
void accumulate_line(const Line& line) {
  line.coefficients_vary ? LineKernel<T, Form::varying>(line).accumulate()
                         : LineKernel<T, Form::any>(line).accumulate();
}

template <class T>
void apply_line(const Line& line) {
  if (line.coefficients_vary) return LineKernel<T, Form::varying>(line).apply();
  is_plain(line) ? LineKernel<T, Form::plain>(line).apply()
                 : LineKernel<T, Form::any>(line).apply();
}

template <class T>
bool has_tiny_terms(const Line& line) {
  using C = Compute<T>;
  const auto zero = splat<C>(0);
  const auto tiny = splat(Range<C>::kTinySquare);
  auto found = hn::Lt(zero, zero);
  for_each_vector<C>(0, line.length, [&](Index i, auto extent) NORMKIT_INLINE_LAMBDA {
    const auto dy = hn::Abs(load_dy<T>(line, i, extent));
    const auto weight =
        hn::Abs(load(static_cast<const C*>(line.weight.data) + (i & line.weight.mask), extent));
    found = hn::Or(found, hn::And(hn::Lt(hn::Min(dy, hn::Mul(dy, weight)), tiny),
                                  hn::Gt(hn::Min(dy, weight), zero)));
  });
  return !hn::AllFalse(Tag<C>(), found);
}

template <class T>
constexpr GradientKernels kGradientsOf = {sum_line<T>, accumulate_line<T>, apply_line<T>,
                                          has_tiny_terms<T>};

NORMKIT_SIMD_END

NORMKIT_DEFINE_KERNELS(GradientKernels, kGradients, kGradientsOf);
