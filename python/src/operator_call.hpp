// The route from Python's arguments to `normkit::run`, for every operator in the table.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <new>
#include <vector>

#include "call.hpp"
#include "signature.hpp"

namespace normkit::python {

/// As `return_stats`, this asks for float64 statistics.
nb::handle in_float64();

class OperatorCall {
 public:
  /// Reads only the first tensor and the stream.
  OperatorCall(const Operator& op, const Values& values, Scope scope = {});

  /// Reads the options and the other inputs.
  void read_inputs();
  /// Makes or reads the outputs, runs the operator, and returns one result or a tuple.
  nb::object run();

  Call& call() { return call_; }
  Arguments& arguments() { return arguments_; }

 private:
  static constexpr std::size_t kMaxTensors = [] {
    std::size_t most = 0;
    for (const Operator& op : table::kOperators) {
      most = std::max(most, op.tensors.size() + op.extras.size());
    }
    return most;
  }();

  union Place {
    Place() {}  // NOLINT(modernize-use-equals-default): it leaves the view unmade.
    MutableTensorView view;
  };

  void read_option(Option option);
  void read_input(const Parameter& tensor);
  void read_extras();
  void read_forward_outputs();
  void read_quantized(const Argument& out);
  void read_gradient_outputs();
  void read_gradient_output(const Parameter& tensor, nb::handle wanted);
  /// The caller's array as the next result, or a new one for None.
  void add_result(Role role, const char* name, nb::handle given);
  void add_new_result(Role role, std::optional<DType> dtype = std::nullopt);

  /// Makes the view where it is kept: a copy of one would show in a small call.
  template <class Make>
  void set(Role role, const Make& make) {
    arguments_.set(role, *new (&views_[view_count_++].view) MutableTensorView(make()));
  }

  const Values& values_;
  Call call_;
  Arguments arguments_;
  std::array<Place, kMaxTensors> views_;
  std::size_t view_count_ = 0;
  std::vector<std::int64_t> listed_counts_;
  bool quantizes_ = false;
  nb::object quantized_out_;
};

}  // namespace normkit::python
