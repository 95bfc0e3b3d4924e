#include "fusion.hpp"

#include <algorithm>
#include <array>

#include "channel_norm.hpp"
#include "formulas.hpp"
#include "operators.hpp"
#include "tail.hpp"
#include "tensors.hpp"

namespace normkit::ort {
namespace {

using Statistic = AxisNorm::Statistic;

template <class Values>
std::vector<std::string> names_of(const Values& values) {
  std::vector<std::string> names;
  names.reserve(values.size());
  for (const Value& value : values) names.push_back(value ? value.name() : "");
  return names;
}

// The host merges repeated inputs, and drops an output that nothing uses.
Slots slots_of(const std::vector<std::string>& wanted, const std::vector<Value>& present) {
  const std::vector<std::string> names = names_of(present);
  Slots slots;
  for (const std::string& name : wanted) {
    const auto found = std::ranges::find(names, name);
    auto& slot = slots.emplace_back();
    if (!name.empty() && found != names.end()) slot = found - names.begin();
  }
  return slots;
}

/// The host would drop the result of a group that nothing uses.
bool is_used(const Value& value) { return value.is_graph_output() || !value.consumers().empty(); }

bool is_used_only_by(const Matcher& group, const Value& value) {
  const auto is_inside = [&](const Node& consumer) { return group.holds(consumer); };
  return !value.is_graph_output() && std::ranges::all_of(value.consumers(), is_inside);
}

/// Whether the group can go: all its nodes are free, and nothing else needs any value but `result`.
bool is_replaceable(const Matcher& group, const Value& result, const IsFree& is_free) {
  return std::ranges::all_of(group.nodes(), [&](const Node& node) {
    return is_free(node) && std::ranges::all_of(node.outputs(), [&](const Value& output) {
             return !output || output == result || is_used_only_by(group, output);
           });
  });
}

/// An `AxisNorm` that grows over its neighbours.
class AxisGroup {
 public:
  AxisGroup(Matcher matcher, AxisNorm::Options options, const Dims& axes, const Value& x,
            const Value& y, const IsFree& is_free)
      : group_(std::move(matcher)), options_(std::move(options)), axes_(axes), is_free_(is_free) {
    inputs_[AxisNorm::kX] = x;
    outputs_[AxisNorm::kY] = y;
  }

  void set_input(AxisNorm::Input which, const Value& value) { inputs_[which] = value; }

  /// Takes in the Cast back to x's type after a formula that widened. Returns whether y has that
  /// type.
  bool restore_type() {
    const std::optional<DType> dtype = inputs_[AxisNorm::kX].dtype();
    if (outputs_[AxisNorm::kY].dtype() == dtype) return true;
    const Node narrowing = sole_consumer("Cast");
    if (!narrowing || narrowing.output().dtype() != dtype) return false;
    group_.keep(narrowing);
    outputs_[AxisNorm::kY] = narrowing.output();
    return true;
  }

  /// Takes in a following Mul by a weight, and Add of a bias.
  void absorb_parameters() {
    if (!inputs_[AxisNorm::kBias]) absorb_parameter("Mul", AxisNorm::kWeight);
    if (options_.statistic == Statistic::moments) absorb_parameter("Add", AxisNorm::kBias);
  }

  /// Takes in a Cast to float32 before and the Cast back after, since the kernels widen by
  /// themselves.
  void absorb_casts() {
    const Value wide = inputs_[AxisNorm::kX];
    const Node widening = wide.producer();
    const Node narrowing = sole_consumer("Cast");
    if (!widening.is("Cast") || !narrowing || wide.dtype() != DType::float32) return;
    const Value narrow = widening.input(0);
    const DType dtype = narrow.dtype().value_or(DType::int64);
    if (!is_float(dtype) || size_of(dtype) > 4 || narrowing.output().dtype() != dtype) return;
    if (!is_free_(widening) || !is_used_only_by(group_, wide)) return;
    group_.keep(widening);
    group_.keep(narrowing);
    inputs_[AxisNorm::kX] = narrow;
    outputs_[AxisNorm::kY] = narrowing.output();
  }

  /// Takes in the modulation and the activation that follow. Returns whether there are any.
  bool absorb_tail() {
    const Value y = outputs_[AxisNorm::kY];
    const Tail tail = match_tail(group_, y, NormKind::over_axes, is_free_);
    inputs_[AxisNorm::kScale] = tail.scale;
    inputs_[AxisNorm::kShift] = tail.shift;
    outputs_[AxisNorm::kY] = tail.result;
    options_.ending = tail.ending;
    has_computed_operand_ = tail.has_computed_operand();
    return tail.result != y;
  }

  /// Takes in an Add that gives x, whose sum stays available to others.
  bool absorb_addition() {
    const Value sum = inputs_[AxisNorm::kX];
    const Node addition = sum.producer();
    if (!addition.is("Add") || !is_free_(addition) || axes_[0] >= 0) return false;
    for (const Value& addend : addition.inputs()) {
      // The runtime passes float32 between its own float16 nodes, and would round it for ours. The
      // Add may then cancel all but that error.
      const Node source = addend.producer();
      if (sum.dtype() == DType::float16 && source && is_free_(source)) return false;
      // The kernels are fast only on whole rows.
      const std::optional<Dims> shape = addend.shape();
      const auto is_repeated = [&](std::int64_t axis) {
        return length_from_end(*shape, static_cast<int>(-axis)) == 1;
      };
      if (shape && std::ranges::any_of(axes_, is_repeated)) return false;
    }
    // The operand might depend on the sum, and so on the group itself.
    if (has_computed_operand_ && !is_used_only_by(group_, sum)) return false;
    group_.keep(addition);
    inputs_[AxisNorm::kX] = addition.input(0);
    inputs_[AxisNorm::kAddend] = addition.input(1);
    if (!is_used_only_by(group_, sum)) outputs_[AxisNorm::kSum] = sum;
    return true;
  }

  [[nodiscard]] std::optional<Fusion> finish() const {
    if (!is_used(outputs_[AxisNorm::kY])) return std::nullopt;
    return Fusion{group_.nodes(),
                  {std::make_shared<AxisNorm>(options_), names_of(inputs_), names_of(outputs_)}};
  }

 private:
  [[nodiscard]] Node sole_consumer(std::string_view op_type) const {
    return ort::sole_consumer(outputs_[AxisNorm::kY], op_type, is_free_);
  }

  /// Whether a value is given rather than computed, and varies only along the normalized axes.
  [[nodiscard]] bool is_parameter(const Value& value) const {
    const std::optional<Dims> shape = value.shape();
    if (value.producer() || !shape) return false;
    for (std::int64_t axis = -shape->size(); axis < 0; ++axis) {
      const bool is_normalized = std::ranges::find(axes_, axis) != axes_.end();
      if (!is_normalized && length_from_end(*shape, static_cast<int>(-axis)) != 1) return false;
    }
    return true;
  }

  void absorb_parameter(std::string_view op_type, AxisNorm::Input which) {
    const Node node = sole_consumer(op_type);
    if (!node || inputs_[which]) return;
    const Value parameter = node.input(node.input(0) == outputs_[AxisNorm::kY] ? 1 : 0);
    const Value weight = inputs_[AxisNorm::kWeight];
    if (!is_parameter(parameter) || (weight && weight.dtype() != parameter.dtype())) return;
    group_.keep(node);
    inputs_[which] = parameter;
    outputs_[AxisNorm::kY] = node.output();
  }

  Matcher group_;
  AxisNorm::Options options_;
  /// Normalized ones, as a `Reduction` has them.
  Dims axes_;
  const IsFree& is_free_;
  bool has_computed_operand_ = false;
  std::array<Value, AxisNorm::kInputCount> inputs_;
  std::array<Value, AxisNorm::kOutputCount> outputs_;
};

const char* operation_of(Statistic statistic) {
  if (statistic == Statistic::moments) return "layer_norm";
  return statistic == Statistic::mean_square ? "rms_norm" : "lp_normalize";
}

std::optional<Fusion> written_out_norm(const Node& last, const IsFree& is_free) {
  Matcher matcher;
  const std::optional<Formula> formula = match_formula(matcher, last.output());
  if (!formula || !is_float(formula->x.dtype().value_or(DType::int64)) ||
      !is_replaceable(matcher, last.output(), is_free)) {
    return std::nullopt;
  }
  AxisGroup group(matcher,
                  {.operation = operation_of(formula->statistic),
                   .statistic = formula->statistic,
                   .axes = formula->reduction.written_axes,
                   .eps = formula->eps,
                   .parameters_may_enlarge = true},
                  formula->reduction.axes, formula->x, last.output(), is_free);
  if (!group.restore_type()) return std::nullopt;
  if (formula->statistic == Statistic::l1 || formula->statistic == Statistic::l2) {
    group.set_input(AxisNorm::kExpansion, formula->expansion);
    group.absorb_tail();
    return group.finish();
  }
  group.absorb_parameters();
  group.absorb_casts();
  group.absorb_parameters();
  group.absorb_tail();
  group.absorb_addition();
  return group.finish();
}

/// Whether a norm's own node can be part of a group, all of whose tensors have one type.
bool is_plain(const Node& norm, const IsFree& is_free) {
  if (!is_known_operator(norm)) return false;
  Matcher alone;
  alone.keep(norm);
  // A computed parameter might depend on a value that the group gives.
  const std::vector<Value> inputs = norm.inputs();
  return is_replaceable(alone, norm.output(), is_free) &&
         std::all_of(inputs.begin() + 1, inputs.end(), [&](const Value& parameter) {
           return !parameter || (!parameter.producer() && parameter.dtype() == inputs[0].dtype());
         });
}

double epsilon_of(const Node& norm) {
  return find_attribute<double>(norm.attributes(), "epsilon").value_or(1e-5F);
}

std::optional<Fusion> axis_node(const Node& norm, Statistic statistic, const IsFree& is_free) {
  const std::int64_t axis = find_attribute<std::int64_t>(norm.attributes(), "axis").value_or(-1);
  const std::optional<Dims> first = canonical_axes({axis}, norm.input(0));
  if (!first || !is_plain(norm, is_free)) return std::nullopt;
  Matcher matcher;
  matcher.keep(norm);
  AxisGroup group(matcher,
                  {.operation = std::string(norm.op_type()),
                   .statistic = statistic,
                   .axes = {axis},
                   .includes_later_axes = true,
                   .eps = epsilon_of(norm)},
                  {(*first)[0], -1}, norm.input(0), norm.output(), is_free);
  group.set_input(AxisNorm::kWeight, norm.input(1));
  group.set_input(AxisNorm::kBias, norm.input(2));
  const bool has_tail = group.absorb_tail();
  if (!group.absorb_addition() && !has_tail) return std::nullopt;
  return group.finish();
}

std::optional<Fusion> channel_node(const Node& norm, const IsFree& is_free) {
  const std::vector<onnx::Attribute> attributes = norm.attributes();
  const auto integer = [&](std::string_view name) {
    return find_attribute<std::int64_t>(attributes, name).value_or(0);
  };
  // Earlier opsets may have other parameters than one for each channel.
  const int first_opset = norm.is("GroupNormalization")   ? 21
                          : norm.is("BatchNormalization") ? 9
                                                          : 1;
  const bool is_training = norm.outputs().size() != 1 || integer("training_mode") != 0;
  if (norm.opset() < first_opset || is_training || !is_plain(norm, is_free)) return std::nullopt;
  Matcher group;
  group.keep(norm);
  const NormKind kind =
      norm.is("BatchNormalization") ? NormKind::given_statistics : NormKind::over_channels;
  const Tail tail = match_tail(group, norm.output(), kind, is_free);
  if (tail.result == norm.output() || !is_used(tail.result)) return std::nullopt;
  std::vector<Value> inputs = norm.inputs();
  inputs.insert(inputs.begin(), {tail.scale, tail.shift});
  const ChannelNorm::Options options = {std::string(norm.op_type()), integer("num_groups"),
                                        epsilon_of(norm), tail.ending};
  return Fusion{group.nodes(),
                {std::make_shared<ChannelNorm>(options), names_of(inputs), {tail.result.name()}}};
}

}  // namespace

PlacedKernel FusedKernel::placed_in(const Node& fused) const {
  return {kernel, slots_of(inputs, fused.inputs()), slots_of(outputs, fused.outputs())};
}

std::optional<Fusion> find_fusion(const Node& node, const IsFree& is_free) {
  if (node.is("Div") || node.is("Mul")) return written_out_norm(node, is_free);
  if (node.is("LayerNormalization")) return axis_node(node, Statistic::moments, is_free);
  if (node.is("RMSNormalization") || node.is("SimplifiedLayerNormalization")) {
    return axis_node(node, Statistic::mean_square, is_free);
  }
  if (node.is("GroupNormalization") || node.is("InstanceNormalization") ||
      node.is("BatchNormalization"))
    return channel_node(node, is_free);
  return std::nullopt;
}

}  // namespace normkit::ort
