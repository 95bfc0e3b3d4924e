// Any norm with its neighbours, as far as z = (x̂ · weight + bias) · scale + shift. Errors and
// scales are multiples of the forward tolerance, and an infinite one makes no promise.
#pragma once

#include "operators/epilogue.hpp"
#include "operators/exact.hpp"

namespace normkit::test {

/// For each element of x, the row-major index in a tensor of `shape` that is broadcast against it.
std::vector<Index> broadcast_indices(const Dims& shape, const Dims& x);

/// The same for a weight, a bias or the gradient of one.
std::vector<Index> parameter_indices(const Call& call, const Dims& shape);

/// activation(array + offset) for each element of x.
class ExactOperand {
 public:
  /// `otherwise` is its value if the call lacks it.
  ExactOperand(const Call& call, const std::string& name, Real otherwise);

  [[nodiscard]] bool is_present() const { return array_ != nullptr; }
  [[nodiscard]] const Expected& at(Index i) const { return values_[is_present() ? index_[i] : 0]; }
  /// array + offset
  [[nodiscard]] Real argument(Index i) const { return Real{(*array_)[index_[i]]} + offset_; }
  [[nodiscard]] const ExactActivation& activation() const { return activation_; }

 private:
  const Array* array_;
  double offset_;
  ExactActivation activation_;
  std::vector<Index> index_;
  std::vector<Expected> values_;
};

class ExactRope {
 public:
  explicit ExactRope(const Call& call);

  /// Of a group's member: it becomes own · cos + partner · sin.
  struct Turn {
    Index partner;
    double cos;
    double sin;
  };
  [[nodiscard]] bool is_present() const { return cos_ != nullptr; }
  [[nodiscard]] Turn turn(Index group, Index member) const;

 private:
  const Array* cos_ = nullptr;
  const Array* sin_ = nullptr;
  Index pairs_ = 0;
  bool is_interleaved_;
  /// Each group's row of the tables, or −1.
  std::vector<Index> rows_;
};

class ExactNorm {
 public:
  struct Element {
    Index index;  ///< Row-major, in x.
    Real s;       ///< What is normalized.
    Real deviation;
    Real normalized;
    /// How far the errors of `x_scale` may move x̂.
    Real carried;
    Real weight;
    Real bias;
    Expected z;
  };

  struct Normalized {
    Index number = 0;
    Moments moments;
    /// Of x or of the norm, and infinite for a divisor of 0.
    Real rstd = 0;
    /// The root mean square of the errors that `x_scale` gives s.
    Real input_error = 0;
    bool is_below_eps = false;
    bool is_promised = true;
    std::vector<Element> elements;
  };

  /// The call may be a forward or a backward one. `x` is its own, or the sum of a fused add.
  ExactNorm(const Call& call, const Array& x, double tolerance);

  void for_each_group(const std::function<void(const Normalized&)>& visit) const;

  const bool is_lp;
  const bool centres;
  const bool is_given;
  /// Without a residual `x_scale` multiplies x, and otherwise the addend.
  const bool scales_x;
  const ExactOperand x_scale;
  const ExactOperand scale;
  const ExactOperand shift;
  const ExactRope rope;

 private:
  void measure(const Group& group, Normalized& result) const;
  void transform(Element& one, const Normalized& group) const;

  const Call& call_;
  const Array& x_;
  double tolerance_;
  ExactOperand weight_;
  ExactOperand bias_;
};

}  // namespace normkit::test
