// A call of any operator as plain data, so that one test can serve every operator.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "normkit/operators.hpp"
#include "support/array.hpp"
#include "support/layout.hpp"

namespace normkit::test {

struct Operator;

struct Input {
  Array values;
  Layout layout;
  /// Stays on the CPU whatever the back end.
  bool on_host = false;
};

struct Output {
  DType dtype = DType::float32;
  Dims shape;
  Layout layout;
  /// The input that this overwrites, if any; its layout then applies.
  std::string in_place_of = {};
};

struct Options {
  Dims axes = {-1};
  /// By their names in the operator's options; one that is missing takes the default.
  std::map<std::string, double> numbers = {};

  [[nodiscard]] double get(const std::string& name, double otherwise) const;
};

struct Call {
  const Operator* op = nullptr;
  std::map<std::string, Input> inputs = {};
  std::map<std::string, Output> outputs = {};
  Options options = {};

  /// Where `layout` repeats elements, `values` are made to agree with it.
  void set_input(const std::string& name, Array values, const Layout& layout);
  void set_input(const std::string& name, Array values);
  void set_output(const std::string& name, DType dtype, const Dims& shape);
  /// A dense y for the present x.
  void add_y() { set_output("y", input("x").dtype, input("x").shape); }

  [[nodiscard]] const Array& input(const std::string& name) const { return inputs.at(name).values; }
};

/// All that is needed to write the call out by hand, but for its values.
std::string to_string(const Call& call);

/// A call's tensors as the library sees them.
struct Views : std::map<std::string, MutableTensorView> {
  [[nodiscard]] std::optional<MutableTensorView> optional(const std::string& name) const;
};

/// The values of a call's outputs.
using Results = std::map<std::string, Array>;

}  // namespace normkit::test
