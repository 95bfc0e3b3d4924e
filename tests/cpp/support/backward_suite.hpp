#pragma once

#include "operators/backward.hpp"
#include "support/fixture.hpp"

namespace normkit::test {

inline Subjects each_backend_with_gradients() {
  Subjects subjects = each_backend();
  std::erase_if(subjects,
                [](const Subject& one) { return one.backend->device.kind == DeviceKind::webgpu; });
  return subjects;
}

}  // namespace normkit::test

/// Runs a suite of the forward operators on backward ones too.
#define NORMKIT_BACKWARD_SUITE(name, subjects)                          \
  INSTANTIATE_TEST_SUITE_P(Backward, name, testing::ValuesIn(subjects), \
                           testing::PrintToStringParamName())
