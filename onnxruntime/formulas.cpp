#include "formulas.hpp"

#include <cmath>

#include "tensors.hpp"

namespace normkit::ort {
namespace {

using Statistic = AxisNorm::Statistic;

/// x − mean(x), which may have been widened
std::optional<Reduction> centred(Matcher& matcher, const Value& value) {
  return matcher.attempt([&]() -> std::optional<Reduction> {
    const Node difference = matcher.produced_by("Sub", before_widening(matcher, value));
    if (!difference) return std::nullopt;
    auto mean = matcher.reduced("ReduceMean", difference.input(1));
    return mean && mean->operand == difference.input(0) ? mean : std::nullopt;
  });
}

/// numerator / √radicand, where radicand = mean(numerator²) + eps
std::optional<Formula> over_root(Matcher& matcher, const Value& numerator, const Value& radicand) {
  const std::optional<WithConstant> sum = matcher.with_constant("Add", radicand);
  const auto mean = sum ? matcher.reduced("ReduceMean", sum->operand) : std::nullopt;
  if (!sum || !mean) return std::nullopt;
  const Value squared = matcher.base_of(mean->operand, 2);
  const std::optional<Reduction> deviation = centred(matcher, numerator);
  if (!deviation) {
    if (squared != numerator) return std::nullopt;
    return Formula{numerator, Statistic::mean_square, *mean, sum->constant};
  }
  // Some exporters subtract the mean once for each use.
  const std::optional<Reduction> again = centred(matcher, squared);
  if (!again || again->operand != deviation->operand || again->axes != deviation->axes ||
      mean->axes != deviation->axes) {
    return std::nullopt;
  }
  return Formula{deviation->operand, Statistic::moments, *mean, sum->constant};
}

/// ‖x‖₁ or ‖x‖₂, as a formula without its eps
std::optional<Formula> lp_norm(Matcher& matcher, const Value& value, const Value& x) {
  const auto of_x = [&](const std::optional<Reduction>& reduction, const Value& operand,
                        Statistic statistic) -> std::optional<Formula> {
    if (!reduction || operand != x) return std::nullopt;
    return Formula{x, statistic, *reduction, 0};
  };
  if (const auto l2 = matcher.reduced("ReduceL2", value)) {
    return of_x(l2, l2->operand, Statistic::l2);
  }
  if (const auto l1 = matcher.reduced("ReduceL1", value)) {
    return of_x(l1, l1->operand, Statistic::l1);
  }
  if (const auto l1 = matcher.reduced("ReduceSum", value)) {
    return of_x(l1, matcher.operand_of("Abs", l1->operand), Statistic::l1);
  }
  const Value sum_of_squares = matcher.base_of(value, 0.5);
  if (const auto l2 = matcher.reduced("ReduceSumSquare", sum_of_squares)) {
    return of_x(l2, l2->operand, Statistic::l2);
  }
  const auto sum = matcher.reduced("ReduceSum", sum_of_squares);
  const Value squared = sum ? matcher.base_of(sum->operand, 2) : Value();
  return of_x(sum, squared == x ? x : matcher.operand_of("Abs", squared), Statistic::l2);
}

/// Whether a value is the whole shape of x, and serves only one node.
bool is_private_shape_of(const Value& shape, const Value& x) {
  const Node node = shape.producer();
  if (!node.is("Shape") || node.input(0) != x) return false;
  const std::vector<onnx::Attribute> range = node.attributes();
  return find_attribute<std::int64_t>(range, "start").value_or(0) == 0 &&
         !find_attribute<std::int64_t>(range, "end") && shape.consumers().size() == 1 &&
         !shape.is_graph_output();
}

/// x / max(‖x‖, eps), whose divisor may be expanded
std::optional<Formula> over_clamped_norm(Matcher& matcher, const Value& x, const Value& divisor) {
  const Node expand = matcher.produced_by("Expand", divisor);
  const std::optional<WithConstant> clamp = matcher.clamped(expand ? expand.input(0) : divisor);
  std::optional<Formula> formula = clamp ? lp_norm(matcher, clamp->operand, x) : std::nullopt;
  if (!clamp || !formula) return std::nullopt;
  formula->eps = clamp->constant;
  if (expand && is_private_shape_of(expand.input(1), x)) {
    matcher.keep(expand.input(1).producer());
  } else if (expand) {
    formula->expansion = expand.input(1);
  }
  return formula;
}

std::optional<Formula> quotient(Matcher& matcher, const Value& numerator, const Value& divisor) {
  const auto by_root = [&] { return over_root(matcher, numerator, matcher.base_of(divisor, 0.5)); };
  if (auto formula = matcher.attempt(by_root)) return formula;
  return over_clamped_norm(matcher, numerator, divisor);
}

std::optional<Formula> product(Matcher& matcher, const Value& numerator, const Value& factor) {
  if (const Value divisor = matcher.denominator_of(factor)) {
    return quotient(matcher, numerator, divisor);
  }
  return over_root(matcher, numerator, matcher.base_of(factor, -0.5));
}

std::optional<Formula> quotient_or_product(Matcher& matcher, const Value& value) {
  if (const Node division = matcher.produced_by("Div", value)) {
    return quotient(matcher, division.input(0), division.input(1));
  }
  const Node multiplication = matcher.produced_by("Mul", value);
  if (!multiplication) return std::nullopt;
  for (const auto& order : both_orders(multiplication)) {
    const auto in_order = [&] { return product(matcher, order.first, order.second); };
    if (auto formula = matcher.attempt(in_order)) return formula;
  }
  return std::nullopt;
}

}  // namespace

Value before_widening(Matcher& matcher, const Value& value) {
  const Value narrow = matcher.attempt([&] {
    const Value operand = matcher.operand_of("Cast", value);
    if (!operand) return operand;
    const DType from = operand.dtype().value_or(DType::int64);
    const DType to = value.dtype().value_or(DType::int64);
    const bool widens =
        is_float(from) && is_float(to) && (from == to || size_of(from) < size_of(to));
    return widens ? operand : Value();
  });
  return narrow ? narrow : value;
}

std::optional<Formula> match_formula(Matcher& matcher, const Value& value) {
  return matcher.attempt([&]() -> std::optional<Formula> {
    std::optional<Formula> formula = quotient_or_product(matcher, value);
    return formula && std::isfinite(formula->eps) && formula->eps >= 0 ? formula : std::nullopt;
  });
}

}  // namespace normkit::ort
