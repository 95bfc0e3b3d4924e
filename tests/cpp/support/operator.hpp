// What the suite must be told about an operator. Each is described in a file under operators/.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "support/call.hpp"
#include "support/random.hpp"

namespace normkit::test {

/// The part of a call that a test chooses. The operator draws the rest at random.
struct Scenario {
  Dims shape;
  Dims axes = {-1};
  DType dtype = DType::float32;
  Variety variety = Variety::dense;
  /// For the operators over channels, which draw what is left open here.
  std::optional<bool> channels_last = std::nullopt;
  std::optional<Index> groups = std::nullopt;
  std::optional<bool> given_statistics = std::nullopt;
  /// For the operators that have an epilogue, likewise. A float64 y never changes its type.
  std::optional<Activation> activation = std::nullopt;
  std::optional<bool> changes_dtype = std::nullopt;
};

/// An exact result. The error allowed is the tolerance times `scale`.
struct Expected {
  Real value;
  Real scale;
  /// A step on the way may overflow, so a result that is not finite will do too.
  bool may_overflow = false;
};

/// The contract promises nothing about a result that is not representable.
inline const Expected kUnspecified = {.value = kInfinity, .scale = 0};
inline const Expected kNotANumber = {.value = kNan, .scale = 0};

/// Takes the expected value of an output's element, by its row-major index.
using Sink = std::function<void(Index index, const Expected& expected)>;
/// Gives the sink for a named output; that of an output not asked for ignores what it is told.
using Sinks = std::function<Sink(const std::string& output)>;

enum class AxisRule {
  any,       ///< Any set of axes.
  one,       ///< One axis, in a rank of at least 2.
  channels,  ///< No choice of axes: x is (N, C, ...).
  first,     ///< Always axis 0.
};

struct Operator {
  std::string_view name;
  /// In the order of the positional arguments. The first sets the call's shape and dtype.
  std::array<const char*, 5> inputs;
  AxisRule axis_rule;
  /// Fills in a call with random values, options and optional tensors, all but its epilogue.
  void (*draw)(Call& call, const Scenario& scenario, Random& random);
  void (*invoke)(const Views& views, const Options& options, const Context& context);
  /// Its y is that before the activation.
  void (*oracle)(const Call& call, const Sinks& sinks);
};

extern const Operator kLpNormalize;
extern const Operator kLayerNorm;
extern const Operator kLrn;
extern const Operator kNormalize;
extern const Operator kMoments;
extern const Operator kMergeMoments;
extern const Operator kRmsNorm;
extern const Operator kAddLayerNorm;
extern const Operator kAddRmsNorm;
extern const Operator kGroupNorm;
extern const Operator kInstanceNorm;
extern const Operator kBatchNorm;
extern const Operator kMeanVarianceNormalize;

inline constexpr std::array kOperators = {&kLpNormalize,
                                          &kLayerNorm,
                                          &kLrn,
                                          &kNormalize,
                                          &kMoments,
                                          &kMergeMoments,
                                          &kRmsNorm,
                                          &kAddLayerNorm,
                                          &kAddRmsNorm,
                                          &kGroupNorm,
                                          &kInstanceNorm,
                                          &kBatchNorm,
                                          &kMeanVarianceNormalize};

Call random_call(const Operator& op, const Scenario& scenario, Random& random);

}  // namespace normkit::test
