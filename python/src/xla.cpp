// A call's attribute "operation" names a row of the table, and "tensors" its operands and then its
// results, with a space after each. Any other attribute is an option. Buffers are row-major.
//
// XLA's C++ interface would tie a build to the releases from its header's on. This file uses only
// those parts of the C interface that have not changed since version 0.1.
#include "xla.hpp"

#include <xla/ffi/api/c_api.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "normkit/table.hpp"

namespace normkit::python {
namespace {

// `normkit._jax` has checked the call, so only one that another release has exported gets here.
[[noreturn]] void refuse(std::string_view what) {
  throw Error(ErrorCode::invalid_value, "normkit's custom call can't take " + std::string(what));
}

std::string_view text_of(const void* span) {
  const auto& bytes = *static_cast<const XLA_FFI_ByteSpan*>(span);
  return {bytes.ptr, bytes.len};
}

Dims dims_of(const std::int64_t* values, std::size_t count) {
  if (count > kMaxRank) refuse("so many axes");
  Dims dims;
  for (const std::int64_t value : std::span(values, count)) dims.push_back(value);
  return dims;
}

DType dtype_of(XLA_FFI_DataType type) {
  constexpr std::array<std::pair<XLA_FFI_DataType, DType>, kDTypes.size()> kPairs = {{
      {XLA_FFI_DataType_F32, DType::float32},
      {XLA_FFI_DataType_BF16, DType::bfloat16},
      {XLA_FFI_DataType_F16, DType::float16},
      {XLA_FFI_DataType_F64, DType::float64},
      {XLA_FFI_DataType_S32, DType::int32},
      {XLA_FFI_DataType_S64, DType::int64},
      {XLA_FFI_DataType_S8, DType::int8},
      {XLA_FFI_DataType_F8E4M3FN, DType::float8_e4m3fn},
      {XLA_FFI_DataType_F8E5M2, DType::float8_e5m2},
      {XLA_FFI_DataType_F8E8M0FNU, DType::float8_e8m0fnu},
  }};
  for (const auto& [theirs, ours] : kPairs) {
    if (theirs == type) return ours;
  }
  refuse("a buffer of that type");
}

class Attributes {
 public:
  explicit Attributes(const XLA_FFI_Attrs& attributes) : all_(attributes) {}

  [[nodiscard]] std::string_view text(std::string_view name) const {
    const void* found = find(name, XLA_FFI_AttrType_STRING);
    if (found == nullptr) refuse("a call without " + std::string(name));
    return text_of(found);
  }

  /// Leaves the default of an option that has no attribute.
  void read(const OptionInfo& option, Settings& settings) const {
    if (const auto* real = std::get_if<double Settings::*>(&option.member)) {
      read_scalar(option.name, XLA_FFI_DataType_F64, settings.**real);
    } else if (const auto* list = std::get_if<Dims Settings::*>(&option.member)) {
      read_list(option.name, settings.**list);
    } else if (option.choices.empty()) {
      read_scalar(option.name, XLA_FFI_DataType_S64, settings.*std::get<0>(option.member));
    } else if (const void* choice = find(option.name, XLA_FFI_AttrType_STRING)) {
      settings.*std::get<0>(option.member) =
          std::ranges::find(option.choices, text_of(choice)) - option.choices.begin();
    }
  }

 private:
  [[nodiscard]] const void* find(std::string_view name, XLA_FFI_AttrType type) const {
    for (std::int64_t i = 0; i < all_.size; ++i) {
      if (text_of(all_.names[i]) != name) continue;
      if (all_.types[i] != type) refuse("that kind of " + std::string(name));
      return all_.attrs[i];
    }
    return nullptr;
  }

  template <class Number>
  void read_scalar(const char* name, XLA_FFI_DataType type, Number& setting) const {
    const auto* scalar = static_cast<const XLA_FFI_Scalar*>(find(name, XLA_FFI_AttrType_SCALAR));
    if (scalar == nullptr) return;
    if (scalar->dtype != type) refuse(std::string("that type of ") + name);
    setting = *static_cast<const Number*>(scalar->value);
  }

  void read_list(const char* name, Dims& setting) const {
    const auto* array = static_cast<const XLA_FFI_Array*>(find(name, XLA_FFI_AttrType_ARRAY));
    if (array == nullptr) return;
    if (array->dtype != XLA_FFI_DataType_S64) refuse(std::string("that type of ") + name);
    setting = dims_of(static_cast<const std::int64_t*>(array->data), array->size);
  }

  const XLA_FFI_Attrs& all_;
};

Role role_named(const Operator& op, std::string_view name) {
  for (const auto& tensors : {op.tensors, op.extras}) {
    for (const Parameter& tensor : tensors) {
      if (name == tensor.name) return tensor.role;
    }
  }
  refuse("a tensor named " + std::string(name));
}

void run_call(const XLA_FFI_CallFrame& frame, Device device, const Context& context) {
  const Attributes attributes(frame.attrs);
  const Operator* op = find_operator(attributes.text("operation"));
  if (op == nullptr) refuse(attributes.text("operation"));
  Arguments arguments(*op);
  for (int number = 0; number < static_cast<int>(Option::count); ++number) {
    if (op->has(static_cast<Option>(number))) attributes.read(kOptions[number], arguments.settings);
  }

  std::vector<MutableTensorView> views;
  views.reserve(frame.args.size + frame.rets.size);  // `arguments` points into it.
  std::string_view names = attributes.text("tensors");
  for (const std::span<void*> buffers :
       {std::span(frame.args.args, frame.args.size), std::span(frame.rets.rets, frame.rets.size)}) {
    for (const void* erased : buffers) {
      const auto& buffer = *static_cast<const XLA_FFI_Buffer*>(erased);
      const std::size_t end = names.find(' ');
      if (end == std::string_view::npos) refuse("a buffer without a name");
      views.emplace_back(buffer.data, dtype_of(buffer.dtype), dims_of(buffer.dims, buffer.rank),
                         Dims{}, device);
      arguments.set(role_named(*op, names.substr(0, end)), views.back());
      names.remove_prefix(end + 1);
    }
  }
  run(arguments, context);
}

/// Zeroed arguments for one of XLA's functions, which checks their size.
template <class Args>
Args arguments_for(const XLA_FFI_CallFrame& frame, std::size_t size) {
  Args args{};
  args.struct_size = size;
  if constexpr (requires { args.ctx; }) args.ctx = frame.ctx;
  return args;
}

/// Carries one of XLA's own errors back to it.
struct XlaFailure {
  XLA_FFI_Error* error;
};

void check(XLA_FFI_Error* error) {
  if (error != nullptr) throw XlaFailure{error};  // NOLINT(*-exception-baseclass): never escapes.
}

/// XLA's allocator is ordered by the call's stream, so memory can go back once the work is queued.
class Scratch {
 public:
  explicit Scratch(const XLA_FFI_CallFrame& frame) : frame_(frame) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  ~Scratch() {
    for (XLA_FFI_DeviceMemory_Free_Args& block : blocks_) {
      auto failure =
          arguments_for<XLA_FFI_Error_Destroy_Args>(frame_, XLA_FFI_Error_Destroy_Args_STRUCT_SIZE);
      failure.error = frame_.api->XLA_FFI_DeviceMemory_Free(&block);
      if (failure.error != nullptr) frame_.api->XLA_FFI_Error_Destroy(&failure);
    }
  }

  static void* allocate(void* scratch, std::size_t bytes) {
    Scratch& self = *static_cast<Scratch*>(scratch);
    auto request = arguments_for<XLA_FFI_DeviceMemory_Allocate_Args>(
        self.frame_, XLA_FFI_DeviceMemory_Allocate_Args_STRUCT_SIZE);
    request.size = bytes;
    request.alignment = 1;
    check(self.frame_.api->XLA_FFI_DeviceMemory_Allocate(&request));
    auto& block = self.blocks_.emplace_back(arguments_for<XLA_FFI_DeviceMemory_Free_Args>(
        self.frame_, XLA_FFI_DeviceMemory_Free_Args_STRUCT_SIZE));
    block.size = bytes;
    return block.data = request.data;
  }

 private:
  const XLA_FFI_CallFrame& frame_;
  std::vector<XLA_FFI_DeviceMemory_Free_Args> blocks_;
};

// XLA lends no memory on the CPU, and a task of its pool must not wait for others.
void run_on_cpu(const XLA_FFI_CallFrame& frame) { run_call(frame, Device::cpu(), {}); }

void run_on_cuda(const XLA_FFI_CallFrame& frame) {
  auto stream = arguments_for<XLA_FFI_Stream_Get_Args>(frame, XLA_FFI_Stream_Get_Args_STRUCT_SIZE);
  check(frame.api->XLA_FFI_Stream_Get(&stream));
  auto device = arguments_for<XLA_FFI_DeviceOrdinal_Get_Args>(
      frame, XLA_FFI_DeviceOrdinal_Get_Args_STRUCT_SIZE);
  check(frame.api->XLA_FFI_DeviceOrdinal_Get(&device));
  Scratch scratch(frame);
  run_call(frame, Device::cuda(device.device_ordinal),
           {.stream = stream.stream, .allocator = {Scratch::allocate, &scratch}});
}

/// XLA accepts the versions from some oldest to its own. One that doesn't give its own is old.
void report_version(const XLA_FFI_CallFrame& frame) {
  static_assert(XLA_FFI_API_MAJOR == 0);
  const int theirs = frame.api != nullptr ? frame.api->api_version.minor_version : 1;
  auto& metadata = *reinterpret_cast<XLA_FFI_Metadata_Extension*>(frame.extension_start)->metadata;
  metadata.api_version = {XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, XLA_FFI_API_MAJOR,
                          std::min(theirs, XLA_FFI_API_MINOR)};
  metadata.traits = 0;  // Not for command buffers, whose replays would reuse freed scratch memory.
}

XLA_FFI_Error* make_error(const XLA_FFI_CallFrame& frame, XLA_FFI_Error_Code code,
                          const char* message) {
  auto args =
      arguments_for<XLA_FFI_Error_Create_Args>(frame, XLA_FFI_Error_Create_Args_STRUCT_SIZE);
  args.message = message;
  args.errc = code;
  return frame.api->XLA_FFI_Error_Create(&args);
}

XLA_FFI_Error_Code code_of(const Error& error) {
  if (error.code() == ErrorCode::out_of_memory) return XLA_FFI_Error_Code_RESOURCE_EXHAUSTED;
  if (error.code() == ErrorCode::unavailable) return XLA_FFI_Error_Code_UNAVAILABLE;
  return error.code() == ErrorCode::device_failure ? XLA_FFI_Error_Code_INTERNAL
                                                   : XLA_FFI_Error_Code_INVALID_ARGUMENT;
}

template <void (*kRun)(const XLA_FFI_CallFrame&)>
XLA_FFI_Error* handle(XLA_FFI_CallFrame* frame) {
  try {
    const auto* extension = frame->extension_start;
    const bool asks_version = extension != nullptr && extension->type == XLA_FFI_Extension_Metadata;
    asks_version ? report_version(*frame) : kRun(*frame);
    return nullptr;
  } catch (const XlaFailure& failure) {
    return failure.error;
  } catch (const Error& error) {
    return make_error(*frame, code_of(error), error.what());
  } catch (const std::exception& error) {
    return make_error(*frame, XLA_FFI_Error_Code_INTERNAL, error.what());
  }
}

}  // namespace

void bind_xla(nb::module_& module) {
  nb::dict handlers;
  handlers["cpu"] = nb::capsule(reinterpret_cast<void*>(&handle<run_on_cpu>));
  handlers["CUDA"] = nb::capsule(reinterpret_cast<void*>(&handle<run_on_cuda>));
  module.attr("XLA_HANDLERS") = handlers;
}

}  // namespace normkit::python
