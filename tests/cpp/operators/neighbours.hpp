// A call's neighbours, as the options of any operator. Its tensors and numbers have the names of
// normkit/table.hpp, but quantized values are y, and the y behind them is `unquantized`.
#pragma once

#include "operators/epilogue.hpp"

namespace normkit::test {

inline std::optional<FusedOperand> operand_of(const std::string& name, const Views& views,
                                              const Options& given) {
  if (!views.contains(name)) return std::nullopt;
  return FusedOperand{
      views.at(name), given.get(name + "_offset", 0),
      static_cast<Activation>(static_cast<int>(given.get(name + "_activation", 0)))};
}

inline std::optional<Rope> rope_of(const Views& views, const Options& given) {
  if (!views.contains("cos")) return std::nullopt;
  return Rope{views.at("cos"), views.at("sin"), views.optional("positions"),
              given.get("interleaved", 0) != 0};
}

inline std::optional<Quantize> quantize_of(const Views& views, const Options& given) {
  if (!given.numbers.contains("block")) return std::nullopt;
  return Quantize{.scales = views.optional("scales"),
                  .block = static_cast<Index>(given.numbers.at("block")),
                  .scale = views.optional("given_scale"),
                  .min_amax = given.get("min_amax", Quantize{}.min_amax),
                  .unquantized = views.optional("unquantized")};
}

/// With the epilogue too.
template <class Own>
Own with_neighbours(Own options, const Views& views, const Options& given) {
  options.scale = operand_of("scale", views, given);
  options.shift = operand_of("shift", views, given);
  if constexpr (requires { options.x_scale; }) {
    options.x_scale = operand_of("x_scale", views, given);
    options.rope = rope_of(views, given);
  }
  if constexpr (requires { options.quantize; }) options.quantize = quantize_of(views, given);
  return with_epilogue(options, given);
}

}  // namespace normkit::test
