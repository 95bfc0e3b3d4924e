// What a back end is given for a backward pass. With g = dy · weight, every operator but LRN has
//
//     dx = rstd · (g − a − x̂ · b) + dsum,    dweight = Σ dy · x̂,    dbias = Σ dy,
//
// where a and b come from a group's Σg and Σg·x̂. The L1 norm has the sign of x in place of x̂ in dx.
#pragma once

#include "core/backend.hpp"
#include "core/problem.hpp"

namespace normkit::backward {

/// The operands of a `Gradients`. Those from `mean` on have one value for each group.
struct Role {
  enum : std::uint8_t {
    x,
    dy,
    dx,
    dsum,
    weight,
    bias,
    dweight,
    dbias,
    mean,
    variance,
    g_sum,
    gx_sum,
    g_mean,
    gx_mean,
    count
  };
};

/// Its groups may be empty, or there may be none; an empty tensor is left out.
struct Gradients : Layout<Role::count> {
  Rule rule;
  Extras extras;

  [[nodiscard]] DType dtype() const { return operands[Role::x].dtype; }
  [[nodiscard]] NORMKIT_HD bool has_parameter_gradients() const {
    return has(Role::dweight) || has(Role::dbias);
  }

  /// Whether each group is a contiguous row of a narrow type, and all rows have the same
  /// parameters.
  [[nodiscard]] bool has_plain_rows() const;
};

/// Operands x, dy and dx; the one reduced axis is the channels.
struct LrnGradients : Layout<3>, LrnWindow {};

class Backend {
 public:
  virtual void run(const Gradients& problem, const Job& job) const = 0;
  virtual void run(const LrnGradients& problem, const Job& job) const = 0;

 protected:
  ~Backend() = default;
};

const Backend& cpu_backend();
const Backend& cuda_backend();

}  // namespace normkit::backward
