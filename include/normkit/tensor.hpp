#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

#include "normkit/export.h"

namespace normkit {

inline constexpr int kMaxRank = 16;

/// The first four are the float types. int32 and int64 serve as counts and positions, and the rest
/// as quantized values and their scales.
enum class DType {
  float16 = 1,
  bfloat16 = 2,
  float32 = 3,
  float64 = 4,
  int32 = 5,
  int64 = 6,
  float8_e4m3fn = 7,
  float8_e5m2 = 8,
  int8 = 9,
  float8_e8m0fnu = 10,
};

struct DTypeInfo {
  DType dtype;
  std::string_view name;
  std::size_t bytes;
  bool is_float;
};

/// Each type stands at its number. The first entry serves every number that is no type.
inline constexpr std::array<DTypeInfo, 11> kDTypeTable = {{
    {DType{}, "", 0, false},  // NOLINT(*-invalid-enum-default-initialization)
    {DType::float16, "float16", 2, true},
    {DType::bfloat16, "bfloat16", 2, true},
    {DType::float32, "float32", 4, true},
    {DType::float64, "float64", 8, true},
    {DType::int32, "int32", 4, false},
    {DType::int64, "int64", 8, false},
    {DType::float8_e4m3fn, "float8_e4m3fn", 1, false},
    {DType::float8_e5m2, "float8_e5m2", 1, false},
    {DType::int8, "int8", 1, false},
    {DType::float8_e8m0fnu, "float8_e8m0fnu", 1, false},
}};

constexpr const DTypeInfo& info_of(DType dtype) {
  const auto number = static_cast<std::size_t>(dtype);
  return kDTypeTable[number < kDTypeTable.size() ? number : 0];
}

constexpr std::size_t size_of(DType dtype) { return info_of(dtype).bytes; }

/// The type in which statistics of such an x are usually returned.
constexpr DType statistics_dtype(DType x) {
  return x == DType::float64 ? DType::float64 : DType::float32;
}

enum class DeviceKind { cpu = 0, cuda = 1, webgpu = 2 };

struct Device {
  DeviceKind kind = DeviceKind::cpu;
  int index = 0;

  static constexpr Device cpu() { return {}; }
  static constexpr Device cuda(int index = 0) { return {.kind = DeviceKind::cuda, .index = index}; }
  /// 0 is the best adapter; normkit/webgpu.hpp gives others.
  static constexpr Device webgpu(int index = 0) {
    return {.kind = DeviceKind::webgpu, .index = index};
  }
  bool operator==(const Device&) const = default;
};

/// Up to `kMaxRank` integers, held inline: a shape, strides or a list of axes.
class NORMKIT_API Dims {
 public:
  Dims() {}  // NOLINT(modernize-use-equals-default): `Dims{}` must not clear the unused values.
  Dims(std::initializer_list<std::int64_t> values)
      : Dims(std::span(values.begin(), values.size())) {}

  /// Too many values are refused in the name of `operation` and its `argument`.
  explicit Dims(std::span<const std::int64_t> values, std::string_view operation = "normkit",
                std::string_view argument = "a tensor") {
    if (values.size() > kMaxRank) refuse_rank(values.size(), operation, argument);
    for (const std::int64_t value : values) values_[size_++] = value;
  }

  void push_back(std::int64_t value) {
    if (size_ == kMaxRank) refuse_rank(kMaxRank + 1, "normkit", "a tensor");
    values_[size_++] = value;
  }

  [[nodiscard]] int size() const { return static_cast<int>(size_); }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] const std::int64_t* data() const { return values_.data(); }
  [[nodiscard]] const std::int64_t* begin() const { return data(); }
  [[nodiscard]] const std::int64_t* end() const { return data() + size_; }
  std::int64_t operator[](int i) const { return values_[static_cast<std::size_t>(i)]; }
  std::int64_t& operator[](int i) { return values_[static_cast<std::size_t>(i)]; }

  bool operator==(const Dims& other) const {
    if (size_ != other.size_) return false;
    for (std::size_t i = 0; i < size_; ++i) {
      if (values_[i] != other.values_[i]) return false;
    }
    return true;
  }

 private:
  [[noreturn]] static void refuse_rank(std::size_t rank, std::string_view operation,
                                       std::string_view argument);

  std::size_t size_ = 0;
  std::array<std::int64_t, kMaxRank> values_;
};

/// The strides, in elements, of a dense row-major tensor.
NORMKIT_API Dims row_major_strides(const Dims& shape);

/// A tensor that the caller owns. `data` is the element at index 0 on every axis. Strides count
/// elements and may be negative, or zero in an input; leaving them out means dense and row-major.
template <class Void>
struct BasicTensorView {
  Void* data = nullptr;
  DType dtype = DType::float32;
  Dims shape;
  Dims strides;
  Device device;

  BasicTensorView() {}  // NOLINT(modernize-use-equals-default): as for Dims.

  BasicTensorView(Void* elements, DType type, const Dims& sizes, const Dims& steps = {},
                  Device location = {})
      : data(elements),
        dtype(type),
        shape(sizes),
        strides(steps.empty() ? row_major_strides(sizes) : steps),
        device(location) {}

  template <class T>
    requires(std::same_as<const T, const float> || std::same_as<const T, const double>) &&
            std::convertible_to<T*, Void*>
  BasicTensorView(T* elements, const Dims& sizes, const Dims& steps = {}, Device location = {})
      : BasicTensorView(elements, sizeof(T) == 4 ? DType::float32 : DType::float64, sizes, steps,
                        location) {}

  /// An output can be read too.
  template <std::same_as<void> Mutable>
    requires std::is_const_v<Void>
  BasicTensorView(const BasicTensorView<Mutable>& other)
      : data(other.data),
        dtype(other.dtype),
        shape(other.shape),
        strides(other.strides),
        device(other.device) {}
};

using TensorView = BasicTensorView<const void>;
using MutableTensorView = BasicTensorView<void>;

/// Strides for a new dense tensor of x's shape that keeps x's memory order.
NORMKIT_API Dims dense_strides_like(const TensorView& x);

/// The shape of statistics over `axes`: `shape`, with length 1 on those axes. Bad axes are refused
/// in the name of `operation`.
NORMKIT_API Dims statistics_shape(const Dims& shape, const Dims& axes,
                                  std::string_view operation = "statistics_shape");

NORMKIT_API std::string to_string(DType dtype);       ///< "float32"
NORMKIT_API std::string to_string(Device device);     ///< "cpu", "cuda:0"
NORMKIT_API std::string to_string(const Dims& dims);  ///< "(8, 768)", "(768,)"

}  // namespace normkit
