#include "c/arguments.hpp"

#include <algorithm>
#include <climits>
#include <cstring>
#include <span>

#include "normkit/error.hpp"

namespace normkit::c {
namespace {

static_assert(NORMKIT_MAX_RANK == kMaxRank);
static_assert(NORMKIT_FLOAT16 == static_cast<int>(DType::float16) &&
              NORMKIT_BFLOAT16 == static_cast<int>(DType::bfloat16) &&
              NORMKIT_FLOAT32 == static_cast<int>(DType::float32) &&
              NORMKIT_FLOAT64 == static_cast<int>(DType::float64) &&
              NORMKIT_INT32 == static_cast<int>(DType::int32) &&
              NORMKIT_INT64 == static_cast<int>(DType::int64) &&
              NORMKIT_FLOAT8_E4M3FN == static_cast<int>(DType::float8_e4m3fn) &&
              NORMKIT_FLOAT8_E5M2 == static_cast<int>(DType::float8_e5m2) &&
              NORMKIT_INT8 == static_cast<int>(DType::int8) &&
              NORMKIT_FLOAT8_E8M0FNU == static_cast<int>(DType::float8_e8m0fnu));
static_assert(NORMKIT_DEVICE_CPU == static_cast<int>(DeviceKind::cpu) &&
              NORMKIT_DEVICE_CUDA == static_cast<int>(DeviceKind::cuda) &&
              NORMKIT_DEVICE_WEBGPU == static_cast<int>(DeviceKind::webgpu));

// A larger size is taken for a struct that was never initialized, and is not read.
constexpr std::size_t kMaxStructSize = 1024;
constexpr std::size_t kSizeField = sizeof(std::size_t);

bool is_struct_size(std::size_t size) {
  return size != 0 && size % kSizeField == 0 && size <= kMaxStructSize;
}

}  // namespace

void Arguments::refuse(const char* name, const std::string& complaint) const {
  throw Error(ErrorCode::invalid_value, std::string(operation_) + ": " + name + complaint);
}

std::size_t Arguments::struct_size(const char* name, const void* given) const {
  std::size_t size = 0;
  std::memcpy(&size, given, kSizeField);
  if (!is_struct_size(size)) {
    refuse(name, " has struct_size " + std::to_string(size) +
                     ", but must have the size of its struct, as its _INIT macro sets it");
  }
  return size;
}

void Arguments::read_bytes(const char* name, const void* given, void* known,
                           std::size_t known_size) const {
  const std::size_t size = struct_size(name, given);
  const std::size_t shared = std::min(size, known_size);
  const auto* bytes = static_cast<const unsigned char*>(given);
  if (std::any_of(bytes + shared, bytes + size, [](unsigned char byte) { return byte != 0; })) {
    refuse(name, " has struct_size " + std::to_string(size) + " and sets a field past the " +
                     std::to_string(known_size) + " bytes that normkit " + normkit_version() +
                     " knows, but those fields must be zero; they need a newer library");
  }
  std::memcpy(known, given, shared);
}

void Arguments::write_bytes(const char* name, void* target, const void* known,
                            std::size_t known_size) const {
  const std::size_t size = struct_size(name, target);
  const std::size_t shared = std::min(size, known_size);
  auto* bytes = static_cast<std::byte*>(target);
  std::memcpy(bytes + kSizeField, static_cast<const std::byte*>(known) + kSizeField,
              shared - kSizeField);
  std::memset(bytes + shared, 0, size - shared);
}

void Arguments::initialize(void* target, std::size_t size, const void* known,
                           std::size_t known_size) const {
  if (!is_struct_size(size))
    refuse("size", " is " + std::to_string(size) + ", but must be the size of the struct");
  std::memcpy(require("target", target), &size, kSizeField);
  write_bytes("target", target, known, known_size);
}

void Arguments::write_layout(normkit_layout* target, const MutableTensorView& result) const {
  normkit_layout layout = NORMKIT_LAYOUT_INIT;
  layout.dtype = static_cast<normkit_dtype>(result.dtype);
  layout.rank = result.shape.size();
  std::ranges::copy(result.shape, std::begin(layout.shape));
  std::ranges::copy(result.strides, std::begin(layout.strides));
  layout.bytes = size_of(result.dtype);
  for (const std::int64_t length : result.shape) {
    const auto factor = static_cast<std::uint64_t>(length);
    if (length < 0 || (length > 0 && layout.bytes > INT64_MAX / factor)) {
      refuse("the result", " would have shape " + to_string(result.shape) +
                               ", but lengths must be at least 0, and it must fit in memory");
    }
    layout.bytes *= factor;
  }
  write("layout", target, layout);
}

std::span<const normkit_argument> Arguments::named(const char* name, const normkit_argument* given,
                                                   std::size_t count) const {
  const std::span arguments = list(name, given, count);
  for (const normkit_argument& each : arguments) {
    require("an argument's name", each.name);
    if (each.type < NORMKIT_ARGUMENT_TENSOR || each.type > NORMKIT_ARGUMENT_DOUBLES) {
      refuse(each.name, " has type " + std::to_string(each.type) +
                            ", but must have one of the NORMKIT_ARGUMENT_ constants");
    }
    if (each.type < NORMKIT_ARGUMENT_INTS || each.count != 0) require(each.name, each.value);
  }
  return arguments;
}

MutableTensorView Arguments::tensor(const char* name, const normkit_tensor* given) const {
  const normkit_tensor own = read(name, require(name, given), {});
  if (own.rank < 0 || own.rank > kMaxRank) {
    refuse(name, " has rank " + std::to_string(own.rank) + ", but rank must be from 0 to " +
                     std::to_string(kMaxRank));
  }
  if (own.rank > 0 && own.shape == nullptr) {
    refuse(name, " has a null shape, but its rank needs " + std::to_string(own.rank) + " lengths");
  }
  auto address = reinterpret_cast<std::uintptr_t>(own.data);
  if (own.byte_offset > UINTPTR_MAX - address) {
    refuse(name, " has byte_offset " + std::to_string(own.byte_offset) +
                     ", but must stay within the address space");
  }
  // An offset must not make a null pointer look like a valid one.
  if (address != 0) address += own.byte_offset;

  const auto rank = static_cast<std::size_t>(own.rank);
  return {reinterpret_cast<void*>(address), static_cast<DType>(own.dtype),
          Dims(std::span(own.shape, rank)),
          Dims(std::span(own.strides, own.strides == nullptr ? 0 : rank)),
          device_of(own.device_kind, own.device_index)};
}

Dims Arguments::axes(const std::int64_t* values, std::size_t count, const Dims& if_null) const {
  if (count > kMaxRank) {
    refuse("axis_count",
           " is " + std::to_string(count) + ", but must be at most " + std::to_string(kMaxRank));
  }
  if (values != nullptr) return Dims(std::span(values, count));
  if (count != 0) refuse("axes", " is null, but axis_count is " + std::to_string(count));
  return if_null;
}

Context Arguments::context(const normkit_context* given) const {
  const normkit_context own = read("context", given, NORMKIT_CONTEXT_INIT);
  if (own.parallel_for_threads > INT_MAX) {
    refuse("parallel_for_threads", " is " + std::to_string(own.parallel_for_threads) +
                                       ", but must be at most " + std::to_string(INT_MAX));
  }
  return {.stream = own.stream,
          .scratch = own.scratch,
          .scratch_bytes = own.scratch_bytes,
          .required_scratch_bytes = own.required_scratch_bytes,
          .parallel_for = {.run = own.parallel_for,
                           .user = own.parallel_for_user,
                           .threads = static_cast<int>(own.parallel_for_threads)}};
}

}  // namespace normkit::c
