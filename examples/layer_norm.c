/* LayerNorm in place, from C. */
#include <normkit/normkit.h>
#include <stdio.h>

int main(void) {
  float values[2][4] = {{1, 2, 3, 6}, {10000001, 10000002, 10000003, 10000006}};
  const float weights[4] = {1, 1, 2, 2};
  const int64_t shape[] = {2, 4};
  const normkit_tensor x = NORMKIT_TENSOR_INIT(values, NORMKIT_FLOAT32, 2, shape);
  const normkit_tensor weight = NORMKIT_TENSOR_INIT(weights, NORMKIT_FLOAT32, 1, &shape[1]);

  normkit_layer_norm_options options = NORMKIT_LAYER_NORM_OPTIONS_INIT;
  options.weight = &weight;
  if (normkit_layer_norm(&x, &x, &options, NULL) != NORMKIT_OK) {
    fprintf(stderr, "%s\n", normkit_last_error());
    return 1;
  }

  const float* row = values[1];
  printf("%.5f %.5f %.5f %.5f\n", row[0], row[1], row[2], row[3]);
  return row[3] > 3.2071F && row[3] < 3.2072F ? 0 : 1;
}
