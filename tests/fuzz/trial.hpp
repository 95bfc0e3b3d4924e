// One call: draws arguments that mostly fit each other, and holds the library to its promises.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "choices.hpp"
#include "memory.hpp"
#include "normkit/normkit.h"
#include "normkit/tensor.hpp"

namespace normkit::fuzz {

struct Outcome {
  normkit_status status = NORMKIT_OK;
  std::string message = {};
};

class Trial {
 public:
  using Call = std::function<Outcome(const normkit_context&)>;

  explicit Trial(Choices& choices);

  Choices& choose;
  Memory memory;
  /// Those of x.
  const Dims shape;
  const DType dtype;

  /// As asked for, or nearly, with any strides.
  Tensor tensor(const Dims& wanted_shape, DType wanted_dtype, bool is_output);
  DType float_type();
  /// Mostly one of x's, counted from either end.
  std::int64_t axis();
  Dims axes();
  /// x's length on an axis, or 1 if it has none such.
  [[nodiscard]] std::int64_t length(int which) const;
  /// Mostly a divisor of x's channels.
  std::int64_t groups();
  /// The size of an LRN window.
  std::int64_t window() { return choose.mostly(choose.among<std::int64_t>({5, 1, 2, 3, 8, 40})); }
  double non_negative(double usual);

  /// The call must be refused, for this reason.
  void expect_refusal(const char* fault) { fault_ = fault; }
  /// The library won't see all that was drawn, so faults and overlaps among that prove nothing.
  void hide_some() { is_all_seen_ = false; }
  /// The descriptors reach beyond the memory, so the call may only be a query.
  void forbid_running() { may_run_ = false; }
  [[nodiscard]] bool may_run() const { return may_run_; }

  /// Asks for the scratch size, which touches no tensor. Then runs the call, if it may.
  void attempt(const Call& call);

 private:
  Dims draw_shape();
  Dims draw_strides(const Dims& lengths, bool is_output);
  normkit_context draw_context();
  /// Returns whether that scratch memory must be refused.
  bool lend_scratch(normkit_context& context, std::size_t needed);

  const char* fault_ = nullptr;
  bool is_all_seen_ = true;
  bool may_run_ = true;
};

/// The lengths of `shape` on `axes`, or on the others. Those left out are dropped, or become 1.
Dims select(const Dims& shape, const Dims& axes, bool on_axes, bool keep_rank);

void try_c_call(Trial& trial);
void try_onnx_node(Trial& trial);

}  // namespace normkit::fuzz
