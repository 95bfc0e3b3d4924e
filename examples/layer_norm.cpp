// LayerNorm over two rows, one of them far from zero, with the statistics returned.
#include <cmath>
#include <cstdio>
#include <normkit/normkit.hpp>
#include <vector>

int main() {
  const std::vector<float> x = {1, 2, 3, 6, 10'000'001, 10'000'002, 10'000'003, 10'000'006};
  const std::vector<float> weight = {1, 1, 2, 2};
  std::vector<float> y(8);
  std::vector<float> mean(2);

  normkit::layer_norm({x.data(), {2, 4}}, {y.data(), {2, 4}},
                      {.weight = normkit::TensorView(weight.data(), {4}),
                       .mean = normkit::MutableTensorView(mean.data(), {2})});

  for (int row = 0; row < 2; ++row) {
    const float* out = &y[4 * row];
    std::printf("mean %8.0f: %.5f %.5f %.5f %.5f\n", mean[row], out[0], out[1], out[2], out[3]);
  }
  return std::abs(y[3] - 3.20713F) < 1e-5F && std::abs(y[7] - y[3]) < 1e-5F ? 0 : 1;
}
