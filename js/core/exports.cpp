// The functions that src/core.ts calls. Each that can fail returns a reply: its length, an error
// code or 0, and then the message or what was asked for.
#include <new>

#include "call.hpp"
#include "core/fail.hpp"
#include "gpu_backend.hpp"
#include "normkit/onnx.hpp"

namespace normkit::js {
namespace {

struct Mailbox {
  std::vector<double> request;
  std::vector<double> reply;
  std::string text;
};

Mailbox& mailbox() {
  static Mailbox instance;
  return instance;
}

void add_text(std::string text, Writer& reply) {
  mailbox().text = std::move(text);
  reply.add_bytes(mailbox().text.data(), mailbox().text.size());
}

/// Null if there is no memory even for the reply.
const double* answer(void (*act)(Reader& request, Writer& reply)) noexcept {
  try {
    Writer reply;
    try {
      Reader request(mailbox().request);
      reply.add(0);
      act(request, reply);
    } catch (const Error& error) {
      reply = {};
      reply.add(static_cast<int>(error.code()));
      add_text(error.what(), reply);
    }
    std::vector<double>& words = mailbox().reply;
    words = reply.words();
    words.insert(words.begin(), static_cast<double>(words.size()));
    return words.data();
  } catch (const std::exception&) {
    return nullptr;
  }
}

void add_work(const Writer& results, Writer& reply) {
  const auto& [capabilities, programs, arena, work] = state();
  reply.add(arena.entries().size());
  for (const Arena::Entry& entry : arena.entries()) reply.add(entry.address, entry.bytes);
  reply.add_list(results.words());
  reply.add(work.scratch_bytes);
  reply.add_bytes(work.uniforms.data(), work.uniforms.size());
  reply.add_bytes(work.upload.data(), work.upload.size() * sizeof(float));
  reply.add_list(work.steps.words());
}

/// The bytes that one tensor reaches, so that no others need be copied.
void reach(Reader& request, Writer& reply) {
  const std::string operation = request.text();
  const Arguments arguments(operation, request, state().arena);
  const Placement placement = arguments.placement(arguments.all().front());
  reply.add(placement.begin, placement.end);
}

void begin(Reader& request, Writer& reply) {
  constexpr std::array kDevices = {Device::cpu(), Device::webgpu(), kWebGl};
  const std::string operation = request.text();
  Arena& arena = state().arena = Arena(kDevices.at(static_cast<std::size_t>(request.number())));
  while (!request.is_done()) {
    const double bytes = request.number();
    reply.add(reinterpret_cast<std::uintptr_t>(arena.add(operation, bytes, request.number() != 0)));
  }
}

void run(Reader& request, Writer& reply) {
  std::string operation = request.text();
  const double opset = request.number();
  Call call(std::move(operation), request, state().arena);
  if (opset < 0) {
    run_operator(call);
  } else {
    run_onnx_node(call, static_cast<int>(opset));
  }
  add_work(call.results(), reply);
}

void check_node(Reader& request, Writer& /*reply*/) {
  const std::string op_type = request.text();
  try {
    const onnx::Node node(op_type, static_cast<int>(request.number()));
  } catch (const Error& error) {
    // Attributes come with each call.
    if (!std::string_view(error.what()).starts_with(op_type + ": attribute")) throw;
  }
}

void configure(Reader& request, Writer& reply) {
  const auto next = [&] { return static_cast<std::uint64_t>(request.number()); };
  const webgpu::Limits limits = {next(), next(), next(), next(), next(),      next(),     next(),
                                 next(), next(), next(), next(), next() != 0, next() != 0};
  state().capabilities = webgpu::capabilities_from("init", limits);
  Arena& arena = state().arena = Arena(Device::webgpu());
  add_probe(arena.add("init", sizeof(webgpu::ProbeResult)));
  add_work({}, reply);
}

void settle(Reader& request, Writer& /*reply*/) {
  const auto next = [&] { return static_cast<std::uint32_t>(request.number()); };
  webgpu::settle(state().capabilities, {next(), next(), next()});
}

void source(Reader& request, Writer& reply) {
  add_text(source_of(static_cast<int>(request.number())), reply);
}

}  // namespace

extern "C" {

/// Room for the next request; null if memory is exhausted.
[[gnu::used]] double* normkit_request(std::size_t words) {
  try {
    mailbox().request.reserve(1);
    mailbox().request.resize(words);
    return mailbox().request.data();
  } catch (const std::exception&) {
    return nullptr;
  }
}

[[gnu::used]] const double* normkit_reach() { return answer(reach); }
[[gnu::used]] const double* normkit_begin() { return answer(begin); }
[[gnu::used]] const double* normkit_run() { return answer(run); }
[[gnu::used]] const double* normkit_check_node() { return answer(check_node); }
[[gnu::used]] const double* normkit_configure() { return answer(configure); }
[[gnu::used]] const double* normkit_settle() { return answer(settle); }
[[gnu::used]] const double* normkit_source() { return answer(source); }

/// Frees what the call held.
[[gnu::used]] void normkit_end() {
  state().arena = {};
  state().work = {};
}

}  // extern "C"

}  // namespace normkit::js
