/* What other languages' bindings use: defaults, calls by name, layouts, ONNX nodes and memory. */
#include "by_name.h"
#include "check.h"

#if !NORMKIT_VERSION_AT_LEAST(0, 1, 0) || \
    NORMKIT_VERSION_AT_LEAST(NORMKIT_VERSION_MAJOR, NORMKIT_VERSION_MINOR + 1, 0)
#error "The version's macros disagree"
#endif

static const int64_t kSquare[] = {2, 2};

static void test_defaults(void) {
  normkit_lrn_options lrn;
  memset(&lrn, 0x55, sizeof lrn);
  CHECK_OK(normkit_init("normkit_lrn_options", &lrn, sizeof lrn));
  CHECK(lrn.struct_size == sizeof lrn && lrn.axis == 1 && lrn.beta == 0.75 && lrn.bias == 1);

  struct {
    normkit_context known;
    uint64_t added;
  } context;
  memset(&context, 0x55, sizeof context);
  CHECK_OK(normkit_init("normkit_context", &context, offsetof(normkit_context, scratch)));
  CHECK(context.known.stream == NULL && context.known.scratch != NULL);
  CHECK_OK(normkit_init("normkit_context", &context, sizeof context));
  CHECK(context.known.parallel_for_threads == 1 && context.added == 0);

  CHECK_INVALID(normkit_init("lrn", &lrn, sizeof lrn), "must name a struct");
  CHECK_INVALID(normkit_init("normkit_lrn_options", &lrn, 3), "size is 3");
  CHECK_INVALID(normkit_init("normkit_lrn_options", NULL, sizeof lrn), "target is null");
  CHECK_INVALID(normkit_init(NULL, &lrn, sizeof lrn), "type is null");
  CHECK(lrn.struct_size == sizeof lrn);
}

static void test_calls_by_name(void) {
  const double values[] = {3, -1, -4, 1};
  double results[4];
  const normkit_tensor x = doubles(values, 2, kSquare);
  const normkit_tensor out = doubles(results, 2, kSquare);
  CHECK_OK(RUN("lp_normalize", TENSOR("x", x), TENSOR("out", out), INT("axis", 0),
               STRING("activation", "leaky_relu")));
  CHECK_VALUES(results, 0.6, -0.01 / sqrt(2), -0.008, 1 / sqrt(2));
  const int64_t both[] = {0, 1};
  CHECK_OK(RUN("lp_normalize", TENSOR("out", out), TENSOR("x", x), INT("p", 1), DOUBLE("eps", 10),
               {"axis", NORMKIT_ARGUMENT_INTS, both, 2},
               INT("activation", NORMKIT_ACTIVATION_RELU)));
  CHECK_VALUES(results, 0.3, 0, 0, 0.1);

  CHECK_INVALID(RUN("softmax", TENSOR("x", x)), "softmax");
  CHECK_INVALID(RUN(NULL, TENSOR("x", x)), "op is null");
  CHECK_INVALID(normkit_run("rms_norm", NULL, 1, NULL), "arguments is null");
  CHECK_INVALID(RUN("rms_norm", TENSOR("x", x)), "rms_norm: out is missing");
  CHECK_INVALID(RUN("lrn", TENSOR("x", x), TENSOR("out", out)), "size is missing");
  CHECK_INVALID(RUN("rms_norm", TENSOR("bias", x)), "bias is none of its arguments");
  CHECK_INVALID(RUN("rms_norm", TENSOR("x", x), TENSOR("x", x)), "x is given twice");
  CHECK_INVALID(RUN("rms_norm", DOUBLE("eps", 1), DOUBLE("eps", 1)), "eps is given twice");
  CHECK_INVALID(RUN("rms_norm", STRING("activation", "swish")), "silu");
  CHECK_INVALID(RUN("rms_norm", INT("dtype", (INT64_C(1) << 32) + 3)), "float32");
  CHECK_INVALID(RUN("rms_norm", STRING("activation", NULL)), "activation is null");
  CHECK_INVALID(RUN("rms_norm", STRING(NULL, "")), "name is null");
  CHECK_INVALID(RUN("rms_norm", {"x", 0, &x, 0}), "has type 0");
  CHECK_REFUSED(RUN("rms_norm", INT("eps", 1)), NORMKIT_INVALID_TYPE, "eps must be a double");
  CHECK_VALUES(results, 0.3, 0, 0, 0.1);
}

static void test_layouts(void) {
  int64_t shape[] = {2, 6, 5};
  const int64_t channels_last[] = {60, 1, 12};
  normkit_tensor x = NORMKIT_TENSOR_INIT(NULL, NORMKIT_FLOAT16, 3, shape);
  x.strides = channels_last;
  normkit_layout layout = NORMKIT_LAYOUT_INIT;
#define DESCRIBE(output) \
  normkit_describe_result("group_norm", LIST(TENSOR("x", x), INT("groups", 3)), (output), &layout)
  CHECK_OK(DESCRIBE("out"));
  CHECK(layout.dtype == NORMKIT_FLOAT16 && layout.rank == 3 && layout.bytes == 120);
  CHECK(layout.strides[0] == 30 && layout.strides[1] == 1 && layout.strides[2] == 6);
  CHECK_OK(DESCRIBE("rstd"));
  CHECK(layout.dtype == NORMKIT_FLOAT32 && layout.rank == 2 && layout.shape[1] == 3);
  CHECK_INVALID(DESCRIBE("weight"), "none of its outputs");
  shape[0] = -2;
  CHECK_INVALID(DESCRIBE("out"), "at least 0");
  shape[0] = shape[2] = INT64_MAX;
  CHECK(DESCRIBE("out") == NORMKIT_INVALID_VALUE);
  x.dtype = NORMKIT_INT32;
  CHECK_REFUSED(DESCRIBE("out"), NORMKIT_INVALID_TYPE, "float");
}

static void test_onnx_nodes(void) {
  const double values[] = {1, 9, 2, 2};
  const double scales[] = {5, 10};
  double results[4];
  float inverses[2];
  const normkit_tensor x = doubles(values, 2, kSquare);
  const normkit_tensor scale = doubles(scales, 1, kSquare);
  const normkit_tensor y = doubles(results, 2, kSquare);
  const normkit_tensor* inputs[] = {&x, &scale};
  normkit_onnx_node* node = NULL;
  CHECK_OK(normkit_onnx_create_node("LayerNormalization", NULL, 17,
                                    LIST(DOUBLE("epsilon", 9), INT("axis", 1)), 5, &node));
  normkit_layout layout = NORMKIT_LAYOUT_INIT;
  CHECK_INVALID(normkit_onnx_describe_result(node, inputs, 2, 1, &layout), "output is 1");
  CHECK_OK(normkit_onnx_describe_result(node, inputs, 2, 2, &layout));
  CHECK(layout.bytes == sizeof inverses);
  const normkit_tensor inverse =
      NORMKIT_TENSOR_INIT(inverses, layout.dtype, layout.rank, layout.shape);
  const normkit_tensor* outputs[] = {&y, NULL, &inverse};
  CHECK_OK(normkit_onnx_run(node, inputs, 2, outputs, 3, NULL));
  CHECK_VALUES(results, -4, 8, 0, 0);
  CHECK(inverses[0] == 0.2F);
  CHECK_INVALID(normkit_onnx_run(node, inputs, 1, outputs, 3, NULL), "Scale");
  CHECK_INVALID(normkit_onnx_run(NULL, inputs, 2, outputs, 3, NULL), "node is null");
  normkit_onnx_destroy_node(node);

  CHECK_INVALID(normkit_onnx_create_node("LRN", "", 13, LIST(INT("width", 3)), 1, &node), "LRN");
  CHECK(node == NULL);
  CHECK_INVALID(normkit_onnx_create_node("LpNormalization", "", 1, NULL, 0, 0, &node), "output");
  normkit_onnx_destroy_node(node);
}

static void test_a_call_in_a_buffer(normkit_device_kind kind, int32_t index) {
  float values[] = {3, 4, 0, -2};
  normkit_buffer* buffer = NULL;
  CHECK_OK(normkit_create_buffer(sizeof values, kind, index, &buffer));
  void* data = normkit_buffer_data(buffer);
  normkit_tensor x = NORMKIT_TENSOR_INIT(data, NORMKIT_FLOAT32, 2, kSquare);
  x.device_kind = kind;
  x.device_index = index;
  const normkit_device_kind cpu = NORMKIT_DEVICE_CPU;
  CHECK_OK(normkit_copy_bytes(data, kind, index, values, cpu, 0, sizeof values, NULL));
  CHECK_OK(normkit_lp_normalize(&x, &x, NULL, NULL));
  CHECK_OK(normkit_synchronize(kind, index, NULL));
  CHECK_OK(normkit_copy_bytes(values, cpu, 0, data, kind, index, sizeof values, NULL));
  CHECK(fabs(values[0] - 0.6) < 4e-6 * 0.6 && fabs(values[3] + 1.0) < 4e-6);
  normkit_destroy_buffer(buffer);
}

static void test_buffers(void) {
  size_t backends = 0;
  CHECK_OK(normkit_get_backend_count(&backends));
  for (size_t i = 0; i < backends; ++i) {
    normkit_backend_info backend = NORMKIT_BACKEND_INFO_INIT;
    normkit_device_info device = NORMKIT_DEVICE_INFO_INIT;
    CHECK_OK(normkit_get_backend_info(i, &backend));
    if (backend.device_count == 0) continue;
    CHECK_OK(normkit_get_device_info(i, 0, &device));
    test_a_call_in_a_buffer(device.device_kind, device.device_index);
  }
  normkit_buffer* buffer = NULL;
  CHECK_INVALID(normkit_create_buffer(8, 9, 0, &buffer), "device");
  CHECK_INVALID(normkit_create_buffer(8, NORMKIT_DEVICE_CPU, 0, NULL), "buffer is null");
  CHECK_INVALID(normkit_copy_bytes(NULL, 0, 0, &backends, 0, 0, 1, NULL), "null");
  CHECK(normkit_buffer_data(buffer) == NULL);
  normkit_destroy_buffer(buffer);
}

int main(void) {
  test_defaults();
  test_calls_by_name();
  test_layouts();
  test_onnx_nodes();
  test_buffers();
  return failures != 0;
}
