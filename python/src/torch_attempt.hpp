// Whether a call of `normkit.torch` is ordinary enough for a short cut.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "call.hpp"
#include "torch_library.hpp"
#include "torch_threads.hpp"

namespace normkit::python {

// Up to this size a copy is cheap enough to waste on a call that Python then has to make again.
inline constexpr double kSmallElements = 1 << 15;

/// The layouts in which x gives the strides and the bits of the ordinary route, which copies it.
enum class Order : std::uint8_t {
  as_given,
  rows,   ///< Row-major, with or without gaps between the rows.
  image,  ///< Dense, and row-major or channels-last.
  rows_or_image,
};

inline bool is_dense(const TensorView& x, bool channels_last = false) {
  const int rank = x.shape.size();
  std::int64_t stride = 1;
  for (int place = rank - 1; place >= 0; --place) {
    int axis = place;
    if (channels_last && place > 0) axis = place == rank - 1 ? 1 : place + 1;
    if (x.shape[axis] != 1 && x.strides[axis] != stride) return false;
    stride *= x.shape[axis];
  }
  return true;
}

inline bool has_dense_rows_in_order(const TensorView& x) {
  const int last = x.shape.size() - 1;
  std::int64_t least = 1;
  for (int axis = last; axis >= 0; --axis) {
    if (x.shape[axis] == 1) continue;
    if (x.strides[axis] < least || (axis == last && x.strides[axis] != 1)) return false;
    least = x.strides[axis] * x.shape[axis];
  }
  return true;
}

/// Returns `operate(call)` if the tensors, of which x is the first, can go straight to a kernel.
template <class Operate>
nb::object attempt(const char* operation, Order order, std::initializer_list<nb::handle> tensors,
                   const Operate& operate) {
  for (const nb::handle tensor : tensors) {
    if (!tensor.is_none() && !is_torch_tensor(tensor)) return nb::none();
  }
  if (torch_route(tensors) != TorchRoute::direct) return nb::none();
  try {
    Call call(operation, "x", *tensors.begin(), as_pytorch(), {.torch_is_direct = true});
    const TensorView& x = call.first();
    if (order == Order::as_given ||
        (order == Order::image ? is_dense(x) : has_dense_rows_in_order(x))) {
      return operate(call);
    }
    if (order != Order::rows && (x.shape.size() == 4 || x.shape.size() == 5)) {
      return is_dense(x, true) ? operate(call) : nb::none();
    }
    if (element_count(x) > kSmallElements) return nb::none();
    const nb::object copy = tensors.begin()->attr("contiguous")();
    Call on_copy(operation, "x", copy, as_pytorch(), {.torch_is_direct = true});
    return operate(on_copy);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_type && error.code() != ErrorCode::invalid_value) throw;
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError) && !error.matches(PyExc_ValueError)) throw;
  }
  return nb::none();
}

}  // namespace normkit::python
