#include "webgpu/native/executor.hpp"

#include <algorithm>
#include <cstring>

#include "webgpu/native/devices.hpp"

namespace normkit::webgpu {
namespace {

constexpr std::size_t kMaxKeptUniforms = 256;

Owned<WGPUBindGroupLayout> create_layout(WGPUDevice device, const Program& program) {
  std::vector<WGPUBindGroupLayoutEntry> entries(program.slots.size() + 1);
  for (std::uint32_t i = 0; i < entries.size(); ++i) {
    entries[i].binding = i;
    entries[i].visibility = WGPUShaderStage_Compute;
    entries[i].buffer.type = i == 0 ? WGPUBufferBindingType_Uniform
                             : program.slots[i - 1].is_writable
                                 ? WGPUBufferBindingType_Storage
                                 : WGPUBufferBindingType_ReadOnlyStorage;
  }
  WGPUBindGroupLayoutDescriptor descriptor{};
  descriptor.entryCount = entries.size();
  descriptor.entries = entries.data();
  return Owned<WGPUBindGroupLayout>(api().DeviceCreateBindGroupLayout(device, &descriptor));
}

Pipeline compile(Session& session, const Program& program) {
  const std::string source = program.source();
  WGPUShaderSourceWGSL wgsl{};
  wgsl.chain.sType = WGPUSType_ShaderSourceWGSL;
  wgsl.code = to_view(source);
  WGPUShaderModuleDescriptor shader{};
  shader.nextInChain = &wgsl.chain;
  const Owned<WGPUShaderModule> module(api().DeviceCreateShaderModule(session.device(), &shader));
  session.check();

  Pipeline result = {.layout = create_layout(session.device(), program), .pipeline = nullptr};
  const std::array<WGPUBindGroupLayout, 1> groups = {result.layout.get()};
  WGPUPipelineLayoutDescriptor layout_descriptor{};
  layout_descriptor.bindGroupLayoutCount = groups.size();
  layout_descriptor.bindGroupLayouts = groups.data();
  const Owned<WGPUPipelineLayout> layout(
      api().DeviceCreatePipelineLayout(session.device(), &layout_descriptor));

  WGPUComputePipelineDescriptor descriptor{};
  descriptor.layout = layout.get();
  descriptor.compute.module = module.get();
  descriptor.compute.entryPoint = to_view("main");
  result.pipeline.reset(api().DeviceCreateComputePipeline(session.device(), &descriptor));
  session.check();
  settle_at_exit();  // A driver's compiler makes its statics as it first needs them.
  return result;
}

}  // namespace

Executor::Executor(Session& session)
    : session_(session),
      target_{session.operation(), session->capabilities,
              [this](const void* address) { return locate(address); }} {}

Location Executor::locate(const void* address) {
  const Position position = position_of(session_, address);
  const auto number =
      static_cast<int>(std::ranges::find(buffers_, position.buffer) - buffers_.begin());
  if (number == std::ssize(buffers_)) buffers_.push_back(position.buffer);
  has_imported_buffer_ |= position.is_imported;
  return {number, position.offset, position.buffer_bytes};
}

const Pipeline& Executor::pipeline_of(const Program& program) {
  const auto found = session_->pipelines.find(program);
  if (found != session_->pipelines.end()) return found->second;
  return session_->pipelines.emplace(program, compile(session_, program)).first->second;
}

void Executor::prepare_buffers(const Schedule& schedule) {
  Owned<WGPUBuffer>& scratch = session_->scratch;
  const Index held = scratch ? static_cast<Index>(api().BufferGetSize(scratch.get())) : 0;
  if (schedule.workspace_bytes > held) {
    session_->bind_groups.let_go_of(scratch.get());
    scratch = session_.create_buffer(schedule.workspace_bytes, WGPUBufferUsage_Storage);
  }

  const auto filled_with = [&](const auto& values, WGPUBufferUsage usage) {
    const auto bytes = static_cast<Index>(values.size() * sizeof(values[0]));
    Owned<WGPUBuffer> result = session_.create_buffer(bytes, usage | WGPUBufferUsage_CopyDst);
    session_.write(result.get(), 0, values.data(), bytes);
    return result;
  };
  std::string uniforms(schedule.dispatches.size() * kUniformsPitch, '\0');
  for (std::size_t i = 0; i < schedule.dispatches.size(); ++i)
    std::memcpy(&uniforms[i * kUniformsPitch], &schedule.dispatches[i].uniforms, sizeof(Uniforms));
  auto& kept = session_->uniforms;
  auto found = kept.find(uniforms);
  if (found == kept.end()) {
    if (kept.size() == kMaxKeptUniforms) {
      for (const auto& [contents, own] : kept) session_->bind_groups.let_go_of(own.get());
      kept.clear();
    }
    found = kept.emplace(uniforms, filled_with(uniforms, WGPUBufferUsage_Uniform)).first;
  }
  uniforms_ = found->second.get();
  if (!schedule.upload.empty()) upload_ = filled_with(schedule.upload, WGPUBufferUsage_Storage);
}

WGPUBuffer Executor::buffer(int number) const {
  switch (number) {
    case kScratch:
      return session_->scratch.get();
    case kUpload:
      return upload_.get();
    case kSpareInput:
      return session_->spare_input.get();
    case kSpareOutput:
      return session_->spare_output.get();
    default:
      return buffers_[number].get();
  }
}

SharedBindGroup Executor::bind(const Dispatch& dispatch, const Pipeline& pipeline, Index number) {
  std::vector<WGPUBindGroupEntry> entries;
  entries.reserve(dispatch.bindings.size() + 1);
  const auto add = [&](WGPUBuffer bound, Index offset, Index bytes) {
    WGPUBindGroupEntry& entry = entries.emplace_back();
    entry.binding = static_cast<std::uint32_t>(entries.size() - 1);
    entry.buffer = bound;
    entry.offset = offset;
    entry.size = bytes;
  };
  add(uniforms_, number * kUniformsPitch, sizeof(Uniforms));
  for (const Binding& binding : dispatch.bindings)
    add(buffer(binding.buffer), binding.offset, binding.bytes);
  WGPUBindGroupDescriptor descriptor{};
  descriptor.layout = pipeline.layout.get();
  descriptor.entryCount = entries.size();
  descriptor.entries = entries.data();
  if (SharedBindGroup kept = session_->bind_groups.find(descriptor)) return kept;
  SharedBindGroup group =
      Owned<WGPUBindGroup>(api().DeviceCreateBindGroup(session_.device(), &descriptor));
  session_.check();
  if (!has_imported_buffer_ && !upload_) session_->bind_groups.keep(descriptor, group);
  return group;
}

void Executor::run(const Schedule& schedule, WGPUCommandEncoder encoder) {
  prepare_buffers(schedule);
  std::vector<std::pair<WGPUComputePipeline, SharedBindGroup>> steps;
  for (const Dispatch& dispatch : schedule.dispatches) {
    const Pipeline& pipeline = pipeline_of(dispatch.program);
    steps.emplace_back(pipeline.pipeline.get(), bind(dispatch, pipeline, std::ssize(steps)));
  }

  const auto record = [&](WGPUComputePassEncoder pass) {
    for (std::size_t i = 0; i < steps.size(); ++i) {
      const auto [across, layers] = schedule.dispatches[i].workgroups;
      api().ComputePassEncoderSetPipeline(pass, steps[i].first);
      api().ComputePassEncoderSetBindGroup(pass, 0, steps[i].second.get(), 0, nullptr);
      api().ComputePassEncoderDispatchWorkgroups(pass, across, layers, 1);
    }
  };
  if (const auto open = session_->open_passes.find(encoder); open != session_->open_passes.end())
    return record(open->second.get());

  Owned<WGPUCommandEncoder> own = encoder == nullptr ? session_.create_encoder() : nullptr;
  const Owned<WGPUComputePassEncoder> pass(
      api().CommandEncoderBeginComputePass(own ? own.get() : encoder, nullptr));
  record(pass.get());
  api().ComputePassEncoderEnd(pass.get());
  session_.check();
  if (own) session_.submit(std::move(own));
}

void probe(Session& session) {
  ProbeResult result{};
  const std::unique_ptr<void, decltype(&forget)> memory(allocate(session, sizeof result), forget);
  Executor executor(session);
  executor.run(plan_probe(memory.get(), executor.target()), nullptr);
  copy(session, &result, memory.get(), sizeof result);
  settle(session->capabilities, result);
}

}  // namespace normkit::webgpu
