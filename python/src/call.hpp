// What all operators share: reading arrays, making results, choosing the stream and running.
#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <optional>

#include "explainer.hpp"
#include "gil.hpp"
#include "library.hpp"
#include "webgpu.hpp"

namespace normkit::python {

/// A double, since the core has yet to check that the product fits an integer.
inline double element_count(const TensorView& x) {
  double count = 1;
  for (const std::int64_t length : x.shape) count *= static_cast<double>(length);
  return count;
}

/// One call of an operator. Its first array decides the results' library, device and stream.
/// Results are returned in the order in which they are asked for.
class Call {
 public:
  /// `stream` is None, a stream, a recording, an `Explainer` or `as_pytorch()`.
  Call(const char* operation, const char* first_name, nb::handle first, nb::handle stream,
       Scope scope = {});

  [[nodiscard]] Argument argument(const char* name, nb::handle value) const {
    return {.operation = first_.operation, .name = name, .value = value};
  }

  [[nodiscard]] const TensorView& first() const { return first_view_; }
  Scope& scope() { return scope_; }
  [[nodiscard]] Library& library() const { return library_; }
  [[nodiscard]] bool is_explained() const { return explainer_ != nullptr; }

  MutableTensorView input(const char* name, nb::handle array);
  /// The caller's array as the next result.
  MutableTensorView output(const char* name, nb::handle out);
  /// The caller's array, which is written but not returned. It comes after every result.
  MutableTensorView updated(const char* name, nb::handle array);
  /// None, in the place of a result that isn't wanted.
  void skip_result();
  /// A new result with the dtype, shape and strides of `described`.
  MutableTensorView new_result(const MutableTensorView& described, bool is_like_first = false);
  /// Such an array that isn't returned, and lasts as long as the call.
  MutableTensorView new_temporary(const MutableTensorView& described);

  /// Calls `operate(context)`, and returns the result or a tuple of the results.
  template <class Operate>
  nb::object run(const Operate& operate) {
    {
      std::optional<ReleasedGil> released;
      if (is_long()) released.emplace();
      Lender lender = {this, &released};
      if (lends_scratch_) context_.allocator = {allocate_scratch, &lender};
      const std::unique_lock lock = join_recording();
      operate(context_);
      if (must_wait_) synchronize(first_view_.device, context_.stream);
    }
    return finish();
  }

 private:
  static constexpr int kMaxResults = 7;

  struct Result {
    nb::object array;
    /// Set for a caller's `out`.
    Library* library_to_notify = nullptr;
  };

  struct Lender {
    Call* call;
    std::optional<ReleasedGil>* released;
  };

  static void* allocate_scratch(void* lender, std::size_t bytes);

  MutableTensorView view(Library& library, const Argument& array);
  MutableTensorView allocate(const MutableTensorView& described, bool is_like_first,
                             nb::object& array);
  [[nodiscard]] Library& library_for(const Argument& array) const {
    return explainer_ != nullptr ? *explainer_ : library_of(array);
  }
  /// Makes the recording, if any, the context's stream, and keeps other threads from it.
  std::unique_lock<std::mutex> join_recording();
  [[nodiscard]] bool is_long() const;
  nb::object finish();

  Argument first_;
  Explainer* explainer_;
  Library& library_;
  Scope scope_;
  bool must_wait_ = false;
  bool lends_scratch_ = false;
  TensorView first_view_;
  std::shared_ptr<OpenRecording> recording_;
  std::optional<void*> given_stream_;
  Context context_;
  std::array<Result, kMaxResults> results_;
  int result_count_ = 0;
  int updated_count_ = 0;
};

}  // namespace normkit::python
