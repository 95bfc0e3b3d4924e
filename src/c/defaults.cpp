// The _INIT macros as a function, for languages that can't expand them.
#include <string_view>

#include "c/arguments.hpp"
#include "normkit/normkit.h"

normkit_status normkit_init(const char* type, void* target, size_t size) {
  return normkit::c::enter("init", [&](const normkit::c::Arguments& in) {
    const std::string_view wanted = in.require("type", type);
    bool is_known = false;
    const auto offer = [&](std::string_view name, const auto& defaults) {
      if (name != wanted) return;
      in.initialize(target, size, &defaults, sizeof defaults);
      is_known = true;
    };
// NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are a type and a braced list.
#define NORMKIT_OFFER(Struct, ...) offer(#Struct, Struct __VA_ARGS__)
    NORMKIT_OFFER(normkit_tensor, NORMKIT_TENSOR_INIT(nullptr, 0, 0, nullptr));
    NORMKIT_OFFER(normkit_context, NORMKIT_CONTEXT_INIT);
    NORMKIT_OFFER(normkit_neighbours, NORMKIT_NEIGHBOURS_INIT);
    NORMKIT_OFFER(normkit_running_statistics, NORMKIT_RUNNING_STATISTICS_INIT);
    NORMKIT_OFFER(normkit_lp_normalize_options, NORMKIT_LP_NORMALIZE_OPTIONS_INIT);
    NORMKIT_OFFER(normkit_layer_norm_options, NORMKIT_LAYER_NORM_OPTIONS_INIT);
    NORMKIT_OFFER(normkit_lrn_options, NORMKIT_LRN_OPTIONS_INIT);
    NORMKIT_OFFER(normkit_normalize_options, NORMKIT_NORMALIZE_OPTIONS_INIT);
    NORMKIT_OFFER(normkit_moments_options, NORMKIT_MOMENTS_OPTIONS_INIT);
    NORMKIT_OFFER(normkit_rms_norm_options, NORMKIT_RMS_NORM_OPTIONS_INIT);
    NORMKIT_OFFER(normkit_group_norm_options, NORMKIT_GROUP_NORM_OPTIONS_INIT);
    NORMKIT_OFFER(normkit_instance_norm_options, NORMKIT_INSTANCE_NORM_OPTIONS_INIT);
    NORMKIT_OFFER(normkit_batch_norm_options, NORMKIT_BATCH_NORM_OPTIONS_INIT);
    NORMKIT_OFFER(normkit_mean_variance_normalize_options,
                  NORMKIT_MEAN_VARIANCE_NORMALIZE_OPTIONS_INIT);
    NORMKIT_OFFER(normkit_layer_norm_backward_options, NORMKIT_LAYER_NORM_BACKWARD_OPTIONS_INIT);
    NORMKIT_OFFER(normkit_rms_norm_backward_options, NORMKIT_RMS_NORM_BACKWARD_OPTIONS_INIT);
    NORMKIT_OFFER(normkit_group_norm_backward_options, NORMKIT_GROUP_NORM_BACKWARD_OPTIONS_INIT);
    NORMKIT_OFFER(normkit_instance_norm_backward_options,
                  NORMKIT_INSTANCE_NORM_BACKWARD_OPTIONS_INIT);
    NORMKIT_OFFER(normkit_batch_norm_backward_options, NORMKIT_BATCH_NORM_BACKWARD_OPTIONS_INIT);
    NORMKIT_OFFER(normkit_normalize_backward_options, NORMKIT_NORMALIZE_BACKWARD_OPTIONS_INIT);
    NORMKIT_OFFER(normkit_layout, NORMKIT_LAYOUT_INIT);
    NORMKIT_OFFER(normkit_backend_info, NORMKIT_BACKEND_INFO_INIT);
    NORMKIT_OFFER(normkit_device_info, NORMKIT_DEVICE_INFO_INIT);
#undef NORMKIT_OFFER
    if (!is_known) {
      in.refuse("type", " is \"" + std::string(wanted) +
                            R"(", but must name a struct, such as "normkit_context")");
    }
  });
}
