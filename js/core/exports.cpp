// The functions that src/core.ts calls. Each that can fail returns a reply: its length, an error
// code or 0, and then the message or what was asked for.
#include <exception>
#include <new>

#include "backend.hpp"
#include "call.hpp"
#include "core/fail.hpp"
#include "normkit/onnx.hpp"
#include "onnx/runtime_nodes.hpp"
#include "platform/host_memory.hpp"

namespace normkit::js {
namespace {

struct Mailbox {
  std::vector<double> request;
  std::vector<double> reply;
  std::string text;
  std::exception_ptr failure;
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
  for (const Arena::Entry& entry : arena.entries()) reply.add(entry.bytes);
  reply.add_list(results.words());
  reply.add(work.scratch_bytes);
  reply.add_bytes(work.uniforms.data(), work.uniforms.size());
  reply.add_bytes(work.upload.data(), work.upload.size() * sizeof(float));
  reply.add_list(work.steps.words());
}

/// Checks a call, and answers with what it leaves to do.
void plan(Reader& request, Writer& reply) {
  constexpr std::array kDevices = {kWasm, Device::webgpu(), kWebGl};
  constexpr double kExpendable = 2;
  const Device device = kDevices.at(static_cast<std::size_t>(request.number()));
  Reader places(request.list());
  Reader regions(places.list());
  std::string operation = request.text();
  const double opset = request.number();
  Work& work = state().work = {};
  Arena& arena = state().arena = Arena(device);
  while (!regions.is_done()) {
    const double bytes = regions.number();
    arena.add(operation, bytes, regions.number() == kExpendable);
  }
  Call call(std::move(operation), request, places, arena);
  if (opset < 0) {
    run_operator(call);
  } else {
    run_onnx_node(call, static_cast<int>(opset));
  }
  if (work.recording) {
    work.steps.add(reinterpret_cast<std::uintptr_t>(work.recording.get()),
                   reinterpret_cast<std::uintptr_t>(work.recording->addresses()));
  }
  add_work(call.results(), reply);
  // It is TypeScript's now, until `normkit_forget`.
  [[maybe_unused]] const Recording* const recording = work.recording.release();
}

/// Answers with the opset, which is the newest if a negative one is asked for.
void check_node(Reader& request, Writer& reply) {
  const std::string domain = request.text();
  const std::string op_type = request.text();
  const double asked = request.number();
  const int opset = asked < 0 ? onnx::kLastOpset : static_cast<int>(asked);
  reply.add(opset);
  try {
    const onnx::Node node(op_type, opset, {.domain = domain});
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
  state().work = {};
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

[[gnu::used]] const double* normkit_plan() { return answer(plan); }
[[gnu::used]] const double* normkit_check_node() { return answer(check_node); }
[[gnu::used]] const double* normkit_configure() { return answer(configure); }
[[gnu::used]] const double* normkit_settle() { return answer(settle); }
[[gnu::used]] const double* normkit_source() { return answer(source); }

/// False if it failed, which `normkit_failure` then tells of.
[[gnu::used]] bool normkit_run(Recording* recording) {
  try {
    recording->run();
    return true;
  } catch (...) {
    mailbox().failure = std::current_exception();
    return false;
  }
}

[[gnu::used]] const double* normkit_failure() {
  return answer([](Reader&, Writer&) { std::rethrow_exception(mailbox().failure); });
}

[[gnu::used]] void normkit_forget(Recording* recording) { delete recording; }

/// Null if memory is exhausted.
[[gnu::used]] void* normkit_allocate(std::size_t bytes) { return allocate_host(bytes); }
[[gnu::used]] void normkit_release(void* data) { release_host(data, 0); }

}  // extern "C"

}  // namespace normkit::js
