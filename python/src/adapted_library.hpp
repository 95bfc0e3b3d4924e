// The optional array libraries, each reached through its adapter in `normkit._libraries`.
#pragma once

#include <memory>
#include <string>

#include "library.hpp"

namespace normkit::python {

/// Leaves everything to the adapter. Subclasses add short cuts.
class AdaptedLibrary : public Library {
 public:
  explicit AdaptedLibrary(const std::string& name);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] bool has_type_of(nb::handle value) const;

  MutableTensorView view(const Argument& array, Scope& scope) override;
  nb::object allocate(const Argument& first, const ResultLayout& layout,
                      std::optional<void*> stream) override;
  void* current_stream(Device device) override;
  [[nodiscard]] bool has_float64() const override;
  [[nodiscard]] bool is_immutable() const override { return is_immutable_; }
  [[nodiscard]] bool must_wait() const override { return must_wait_; }

 protected:
  [[nodiscard]] nb::handle array_type() const { return array_type_; }

 private:
  std::string name_;
  nb::handle adapter_;
  nb::handle array_type_;
  bool is_immutable_;
  bool must_wait_;
};

std::unique_ptr<AdaptedLibrary> load_torch_library();
std::unique_ptr<AdaptedLibrary> load_cupy_library();

}  // namespace normkit::python
