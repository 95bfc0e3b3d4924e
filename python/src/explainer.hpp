// `normkit.explain` passes an `Explainer` as a call's stream. It then stands in for every array
// library, so that the call allocates nothing and its tensors seem to lie on the chosen device.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "library.hpp"
#include "normkit/explain.hpp"

namespace normkit::python {

class Explainer final : public Library {
 public:
  Explainer(std::optional<Device> device, std::string model)
      : explanation{.model = std::move(model)}, device_(device) {}

  /// Null if `stream` is anything else.
  static Explainer* behind(nb::handle stream);

  MutableTensorView view(const Argument& array, Scope& scope) override;
  nb::object allocate(const Argument& first, const ResultLayout& layout,
                      std::optional<void*> stream) override;

  [[nodiscard]] Device device() const { return device_.value_or(Device::cpu()); }

  Explanation explanation;

 private:
  /// The same placeholder for the same key, so that a call in place is seen as one.
  void* placeholder_for(const void* key);

  std::optional<Device> device_;
  std::vector<const void*> keys_;
};

void bind_explainer(nb::module_& module);

}  // namespace normkit::python
