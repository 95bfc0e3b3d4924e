#include "normkit/memory.hpp"

#include "c/arguments.hpp"
#include "normkit/normkit.h"

using normkit::c::Arguments;
using normkit::c::device_of;
using normkit::c::enter;

struct normkit_buffer {
  normkit::Buffer memory;
};

normkit_status normkit_create_buffer(size_t bytes, normkit_device_kind device_kind,
                                     int32_t device_index, normkit_buffer** buffer) {
  return enter("create_buffer", [&](const Arguments& in) {
    *in.require("buffer", buffer) = nullptr;
    *buffer = new normkit_buffer{normkit::Buffer(bytes, device_of(device_kind, device_index))};
  });
}

void normkit_destroy_buffer(normkit_buffer* buffer) { delete buffer; }

void* normkit_buffer_data(const normkit_buffer* buffer) {
  return buffer == nullptr ? nullptr : buffer->memory.data();
}

normkit_status normkit_copy_bytes(void* to, normkit_device_kind to_kind, int32_t to_index,
                                  const void* from, normkit_device_kind from_kind,
                                  int32_t from_index, size_t bytes, void* stream) {
  return enter("copy_bytes", [&](const Arguments&) {
    normkit::copy_bytes(to, device_of(to_kind, to_index), from, device_of(from_kind, from_index),
                        bytes, stream);
  });
}

normkit_status normkit_synchronize(normkit_device_kind device_kind, int32_t device_index,
                                   void* stream) {
  return enter("synchronize", [&](const Arguments&) {
    normkit::synchronize(device_of(device_kind, device_index), stream);
  });
}
