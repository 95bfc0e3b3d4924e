// Times calls on one row of 16 floats, which is nearly all the fixed cost of a call.
#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <limits>
#include <normkit/normkit.hpp>
#include <numeric>

namespace {

template <class Call>
void report(const char* name, const Call& call) {
  using Clock = std::chrono::steady_clock;
  constexpr int kCalls = 1000;
  double best = std::numeric_limits<double>::infinity();
  for (int round = 0; round < 100; ++round) {
    const Clock::time_point start = Clock::now();
    for (int i = 0; i < kCalls; ++i) call();
    best = std::min(best, std::chrono::duration<double, std::micro>(Clock::now() - start).count());
  }
  std::printf("%-24s %.2f µs\n", name, best / kCalls);
}

}  // namespace

int main() {
  constexpr int kWidth = 16;
  std::array<float, kWidth> row{};
  std::array<float, kWidth> result{};
  std::array<float, kWidth> ones{};
  ones.fill(1);
  const normkit::TensorView x(row.data(), normkit::DType::float32, {1, kWidth});
  const normkit::TensorView weight(ones.data(), normkit::DType::float32, {kWidth});
  const normkit::MutableTensorView y(result.data(), normkit::DType::float32, {1, kWidth});
  const auto layer_norm = [&] { normkit::layer_norm(x, y, {.weight = weight, .bias = weight}); };

  std::iota(row.begin(), row.end(), -8.0F);
  report("lp_normalize", [&] { normkit::lp_normalize(x, y); });
  report("rms_norm", [&] { normkit::rms_norm(x, y, {.weight = weight}); });
  report("layer_norm", layer_norm);
  std::iota(row.begin(), row.end(), 1000.0F);
  report("layer_norm, off centre", layer_norm);

  // The bias is 1, and so is the mean.
  return std::abs(std::reduce(result.begin(), result.end()) - kWidth) < 1e-4F ? 0 : 1;
}
