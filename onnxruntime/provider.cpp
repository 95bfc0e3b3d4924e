#include "provider.hpp"

#include <algorithm>
#include <memory>
#include <unordered_set>

#include "blocked_layout.hpp"
#include "guard.hpp"
#include "normkit/error.hpp"
#include "operators.hpp"

namespace normkit::ort {
namespace {

struct SingleNode : OrtKernelImpl {
  explicit SingleNode(PlacedKernel kernel) : OrtKernelImpl{}, placed(std::move(kernel)) {
    ort_version_supported = kApiVersion;
    Compute = [](OrtKernelImpl* self, OrtKernelContext* host) noexcept {
      return static_cast<SingleNode*>(self)->placed.run(host);
    };
    Release = [](OrtKernelImpl* self) noexcept { delete static_cast<SingleNode*>(self); };
  }

  PlacedKernel placed;
};

struct FusedNode : OrtNodeComputeInfo {
  explicit FusedNode(PlacedKernel kernel) : OrtNodeComputeInfo{}, placed(std::move(kernel)) {
    ort_version_supported = kApiVersion;
    CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
      *state = nullptr;
      return nullptr;
    };
    Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* host) {
      return static_cast<FusedNode*>(self)->placed.run(host);
    };
    ReleaseState = [](OrtNodeComputeInfo*, void*) {};
  }

  PlacedKernel placed;
};

OrtStatus* create_single_node(void* /*state*/, const OrtKernelInfo* node, OrtKernelImpl** kernel) {
  return guarded([&] { *kernel = new SingleNode(kernel_for(node)); });
}

std::string read_option(const OrtSessionOptions* options, const char* key, const char* fallback) {
  if (options == nullptr || ask<int>(api().HasSessionConfigEntry, options, key) == 0)
    return fallback;
  return ask_text(api().GetSessionConfigEntry, options, key);
}

bool may_fuse(const OrtSessionOptions* options) {
  // The host stores a provider's options under its name in lower case.
  const std::string value = read_option(options, "ep.normkitexecutionprovider.fuse", "1");
  const bool saves_compiled_model = read_option(options, "ep.context_enable", "0") == "1";
  if (value == "0" || value == "1") return value == "1" && !saves_compiled_model;
  throw Error(ErrorCode::invalid_value,
              "normkit: the option fuse is '" + value + "', but must be 0 or 1");
}

}  // namespace

Owned<OrtKernelRegistry> make_kernel_registry() {
  const OrtEpApi& host = provider_api();
  Owned<OrtKernelRegistry> registry(ask<OrtKernelRegistry*>(host.CreateKernelRegistry),
                                    host.ReleaseKernelRegistry);
  std::vector<Operator> all(operators().begin(), operators().end());
  for (const char* op_type : kGuardOperators) all.push_back({"", op_type, kLastOpset});
  for (const Operator& known : all) {
    const Owned<OrtKernelDefBuilder> builder(ask<OrtKernelDefBuilder*>(host.CreateKernelDefBuilder),
                                             host.ReleaseKernelDefBuilder);
    check(host.KernelDefBuilder_SetOperatorType(builder.get(), known.op_type));
    check(host.KernelDefBuilder_SetDomain(builder.get(), known.domain));
    check(host.KernelDefBuilder_SetSinceVersion(builder.get(), 1, known.last_opset));
    check(host.KernelDefBuilder_SetExecutionProvider(builder.get(), kProviderName));
    const Owned<OrtKernelDef> definition(
        ask<OrtKernelDef*>(host.KernelDefBuilder_Build, builder.get()), host.ReleaseKernelDef);
    check(host.KernelRegistry_AddKernel(registry.get(), definition.get(), create_single_node,
                                        nullptr));
  }
  return registry;
}

Provider::Provider(const OrtKernelRegistry* registry, const OrtSessionOptions* options,
                   const OrtLogger* logger)
    : OrtEp{}, registry_(registry), logger_(logger), fuses_(may_fuse(options)) {
  ort_version_supported = kApiVersion;
  GetName = [](const OrtEp*) noexcept { return kProviderName; };
  GetKernelRegistry = [](OrtEp* self, const OrtKernelRegistry** own) noexcept {
    return guarded([&] { *own = static_cast<Provider*>(self)->registry_; });
  };
  IsConcurrentRunSupported = [](OrtEp*, bool* is_supported) noexcept {
    return guarded([&] { *is_supported = true; });
  };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* choice) noexcept {
    return guarded([&] { static_cast<Provider*>(self)->choose_nodes(graph, choice); });
  };
  Compile = [](OrtEp* self, const OrtGraph**, const OrtNode** fused, std::size_t count,
               OrtNodeComputeInfo** kernels, OrtNode**) noexcept {
    return guarded([&] {
      for (std::size_t i = 0; i < count; ++i) {
        kernels[i] = static_cast<Provider*>(self)->compile(Node(fused[i]));
      }
    });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** kernels, std::size_t count) noexcept {
    for (std::size_t i = 0; i < count; ++i) delete static_cast<FusedNode*>(kernels[i]);
  };
}

void Provider::choose_nodes(const OrtGraph* graph, OrtEpGraphSupportInfo* choice) {
  chosen_.clear();
  std::unordered_set<const OrtNode*> taken;
  const IsFree is_free = [&](const Node& node) {
    return !taken.contains(node.handle()) && !node.is_assigned();
  };
  const auto take_alone = [&](const Node& node) {
    check(provider_api().EpGraphSupportInfo_AddSingleNode(choice, node.handle()));
    taken.insert(node.handle());
  };
  std::vector<Node> guards;
  BlockedLayout blocked;
  for (const Node& node : nodes_of(graph)) {
    if (!is_free(node)) continue;
    std::optional<Fusion> fusion;
    try {
      if (is_known_operator(node)) require_runnable(node);
      if (blocked.keeps(node)) {
        log_left(node, "it is faster in the blocked layout of the convolutions round it");
        blocked.note(node);
        continue;
      }
      if (fuses_) fusion = find_fusion(node, is_free);
      if (completes_false_norm(node, is_free)) guards.push_back(node);
    } catch (const Error& error) {
      log_left(node, error.what());
      if (const Node addition = addition_before(node)) guards.push_back(addition);
      continue;
    }
    if (fusion) {
      std::vector<const OrtNode*> handles;
      for (const Node& member : fusion->nodes) handles.push_back(member.handle());
      check(provider_api().EpGraphSupportInfo_AddNodesToFuse(choice, handles.data(), handles.size(),
                                                             nullptr));
      taken.insert(handles.begin(), handles.end());
      chosen_.emplace(fusion->fused.outputs[0], fusion->fused);
    } else if (is_known_operator(node)) {
      take_alone(node);
    } else {
      blocked.note(node);
    }
  }
  // A node that has joined a group is as safe from the runtime.
  for (const Node& guard : guards) {
    if (is_free(guard) && guard.opset() <= kLastOpset) take_alone(guard);
  }
}

void Provider::log_left(const Node& node, const char* reason) const {
  const std::string message =
      "normkit leaves node '" + std::string(node.name()) + "' to the runtime: " + reason;
  check(api().Logger_LogMessage(logger_, ORT_LOGGING_LEVEL_INFO, message.c_str(),
                                ORT_TSTR("provider.cpp"), __LINE__, "log_left"));
}

OrtNodeComputeInfo* Provider::compile(const Node& fused) {
  // Those releases would give a second graph's groups the same names, and then refuse them.
  if (is_host_before(24, 4)) fuses_ = false;
  for (const Value& output : fused.outputs()) {
    const auto found = chosen_.find(output.name());
    if (found != chosen_.end()) return new FusedNode(found->second.placed_in(fused));
  }
  throw HostError(ORT_FAIL, "normkit: the runtime asks for a group of nodes that wasn't chosen");
}

}  // namespace normkit::ort
