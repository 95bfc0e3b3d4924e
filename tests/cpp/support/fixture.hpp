// Runs a suite on every back end and, if it asks, for each operator and dtype.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "support/backend.hpp"
#include "support/judge.hpp"
#include "support/operator.hpp"
#include "support/placed_call.hpp"

namespace normkit::test {

struct Subject {
  const Backend* backend = nullptr;
  const Operator* op = nullptr;
  std::optional<DType> dtype = std::nullopt;
};

/// "avx2_layer_norm_float16", the end of a test's name.
std::ostream& operator<<(std::ostream& stream, const Subject& subject);

using Subjects = std::vector<Subject>;

Subjects each_backend();
Subjects each_backend(DeviceKind kind);
/// One back end of each kind: the best instruction set, or the default device.
Subjects first_of(const std::vector<DeviceKind>& kinds);
/// Those operators whose axis rule is no stricter than `strictest`.
Subjects each_operator(const Subjects& subjects, AxisRule strictest = AxisRule::first);
Subjects each_of(const std::vector<const Operator*>& operators, const Subjects& subjects);
Subjects each_dtype(const Subjects& subjects);

class Fixture : public testing::TestWithParam<Subject> {
 protected:
  void SetUp() override;
  void TearDown() override;

  static const Backend& backend() { return *GetParam().backend; }
  static Device device() { return backend().device; }
  static const Operator& op() { return *GetParam().op; }
  /// The subject's, or else a random one.
  static DType dtype(Random& random) {
    return backend().nearest(GetParam().dtype.value_or(random.pick(kFloatTypes)));
  }

  /// Calls `body` for each index below `count`, in each of NORMKIT_TEST_ROUNDS rounds, with a seed
  /// of its own, until one fails. NORMKIT_TEST_SEED picks out the case with that seed.
  static void for_each_case(Index count, const std::function<void(Index, Random&)>& body);

  /// A random call of the subject's operator, with its axes fitted to the operator's rule.
  static Call draw(const Dims& shape, const Dims& axes, Variety variety, Random& random);
  static Call draw(Scenario scenario, Random& random);
  /// The same in the subject's dtype, or a random one, whatever the scenario's is.
  static Call draw_in_any_dtype(Scenario scenario, Random& random);

  /// One of several shapes, large enough to be divided among threads, that between them meet every
  /// schedule.
  static constexpr Index kScheduleCount = 10;
  static Call draw_schedule(Index which, Random& random);

  /// Runs the call and checks all that the contract says of one result.
  static void check(const Call& call, const Context& context = {});

 private:
  int threads_ = 1;
  std::string instruction_set_;
};

}  // namespace normkit::test

// NOLINTBEGIN(bugprone-macro-parentheses): `name` names a class.
#define NORMKIT_SUITE(name, subjects) \
  class name : public Fixture {};     \
  INSTANTIATE_TEST_SUITE_P(, name, testing::ValuesIn(subjects), testing::PrintToStringParamName())
// NOLINTEND(bugprone-macro-parentheses)
