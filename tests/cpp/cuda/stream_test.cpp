// CUDA work goes on the caller's stream, never waits, and can be captured in a graph.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <chrono>
#include <future>
#include <memory>
#include <stdexcept>
#include <thread>

#include "normkit/memory.hpp"
#include "support/backward_suite.hpp"
#include "support/fixture.hpp"
#include "support/repeatable_call.hpp"
#include "support/samples.hpp"

namespace normkit::test {
namespace {

void require(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

using Stream = std::unique_ptr<CUstream_st, decltype(&cudaStreamDestroy)>;
using Graph = std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)>;
using ExecutableGraph = std::unique_ptr<CUgraphExec_st, decltype(&cudaGraphExecDestroy)>;

/// One that the default stream, on which the tests read tensors, does not wait for.
Stream make_stream() {
  cudaStream_t stream = nullptr;
  require(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return {stream, cudaStreamDestroy};
}

ExecutableGraph capture(const PlacedCall& placed, const Context& context) {
  auto* stream = static_cast<cudaStream_t>(context.stream);
  require(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  // A throw must not leave the capture open, or every later test would fail too.
  EXPECT_NO_THROW(placed.run(context));
  cudaGraph_t captured = nullptr;
  require(cudaStreamEndCapture(stream, &captured));
  const Graph graph(captured, cudaGraphDestroy);
  // One with allocation nodes can't be cloned. Both are gone before the executable one runs.
  require(cudaGraphClone(&captured, graph.get()));
  const Graph clone(captured, cudaGraphDestroy);
  cudaGraphExec_t executable = nullptr;
  require(cudaGraphInstantiateWithFlags(&executable, clone.get(), 0));
  return {executable, cudaGraphExecDestroy};
}

/// Holds a stream's later work back until it is opened, or a call that waits for it would hang.
class Gate {
 public:
  explicit Gate(cudaStream_t stream) : stream_(stream) {
    require(cudaLaunchHostFunc(stream, wait, this));
  }
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate() {
    open_.set_value();
    cudaStreamSynchronize(stream_);
  }

 private:
  static void CUDART_CB wait(void* self) {
    static_cast<Gate*>(self)->opened_.wait_for(std::chrono::seconds(20));
  }

  cudaStream_t stream_;
  std::promise<void> open_;
  std::future<void> opened_ = open_.get_future();
};

NORMKIT_SUITE(Streams, each_operator(each_backend(DeviceKind::cuda)));
NORMKIT_BACKWARD_SUITE(Streams, each_of({&kLayerNormBackward}, each_backend(DeviceKind::cuda)));

TEST_P(Streams, CallReturnsWhileItsStreamIsHeldBack) {
  for_each_case(kScheduleCount, [](Index i, Random& random) {
    const Call call = draw_schedule(i, random);
    SCOPED_TRACE(to_string(call));
    // This also loads the kernels, for which the driver may wait on every stream.
    const Results expected = execute(call, device());
    const Stream stream = make_stream();
    const PlacedCall placed(call, device());
    {
      const Gate gate(stream.get());
      placed.run({.stream = stream.get()});
      EXPECT_EQ(cudaStreamQuery(stream.get()), cudaErrorNotReady) << "the call waited";
      EXPECT_TRUE(placed.is_untouched()) << "work ran on another stream";
    }
    EXPECT_TRUE(has_same_bits(placed.results(), expected));
  });
}

TEST_P(Streams, CapturedGraphReplays) {
  for_each_case(2 * kScheduleCount, [](Index i, Random& random) {
    Call call = draw_schedule(i / 2, random);
    for (auto& [name, output] : call.outputs) output.in_place_of.clear();
    const Stream stream = make_stream();
    const PlacedCall placed(call, device());
    Context context = {.stream = stream.get()};
    Buffer scratch;
    if (i % 2 == 1) {
      scratch = Buffer(placed.required_scratch_bytes(), device());
      context.scratch = scratch.data();
      context.scratch_bytes = scratch.size();
    }
    SCOPED_TRACE(to_string(call) + (i % 2 == 1 ? "\nwith the caller's scratch" : ""));

    const ExecutableGraph graph = capture(placed, context);
    ASSERT_TRUE(placed.is_untouched()) << "work ran during the capture";
    const Results expected = execute(call, device());
    for (int replay = 0; replay < 3; ++replay) {
      require(cudaGraphLaunch(graph.get(), stream.get()));
      synchronize(device(), stream.get());
      ASSERT_TRUE(has_same_bits(placed.results(), expected)) << "in replay " << replay;
    }
  });
}

TEST_P(Streams, CallsOnSeparateStreamsShareNothing) {
  for_each_case(kScheduleCount, [](Index i, Random& random) {
    const std::array<Call, 2> calls = {draw_schedule(i, random), draw_schedule(i, random)};
    const std::array<Stream, 2> streams = {make_stream(), make_stream()};
    const std::array<PlacedCall, 2> placed = {PlacedCall(calls[0], device()),
                                              PlacedCall(calls[1], device())};
    const std::array<Results, 2> expected = {execute(calls[0], device()),
                                             execute(calls[1], device())};
    for (int j = 0; j < 2; ++j) placed.at(j).run({.stream = streams.at(j).get()});
    for (int j = 0; j < 2; ++j) {
      synchronize(device(), streams.at(j).get());
      EXPECT_TRUE(has_same_bits(placed.at(j).results(), expected.at(j))) << to_string(calls.at(j));
    }
  });
}

NORMKIT_SUITE(StreamPerThread, each_backend(DeviceKind::cuda));

TEST_P(StreamPerThread, LargeCallsShareNoScratch) {
  const auto calls = calls_with_scratch(backend(), 2);
  ASSERT_GT(calls.front().required_scratch_bytes(), 0U);
  std::vector<Stream> streams;
  while (streams.size() < calls.size()) streams.push_back(make_stream());
  run_side_by_side(calls, 10, [&](const RepeatableCall& call, Index number) {
    const Context context = {.stream = streams[number].get()};
    // Nothing waits between these, so scratch memory is returned while its kernels are queued.
    for (int i = 0; i < 5; ++i) call.run(context);
    EXPECT_TRUE(call.gives_its_bits(context));
  });
}

NORMKIT_SUITE(StreamOrder, each_backend(DeviceKind::cuda));

// A kernel that may start before its predecessor has finished must still wait for its results.
TEST_P(StreamOrder, EachCallSeesTheOneBefore) {
  for_each_case(4, [](Index i, Random& random) {
    const std::array<Dims, 4> shapes = {{{4, 768}, {3000, 96}, {2, 300'000}, {700, 1001}}};
    Call call = {.op = &kLayerNorm};
    call.set_input("x", random_normal(dtype(random), shapes.at(i), random));
    call.add_y();
    call.outputs.at("y").in_place_of = "x";
    const Stream stream = make_stream();
    const Context context = {.stream = stream.get()};
    const auto run_chain = [&](bool waits) {
      const PlacedCall placed(call, device());
      const MutableTensorView& x = placed.views.at("x");
      const auto step_done = [&] {
        if (waits) synchronize(device(), stream.get());
      };
      for (int step = 0; step < 10; ++step) {
        layer_norm(x, x, {.axes = {step % 2}}, context);
        step_done();
        lrn(x, 3, x, {.alpha = 1}, context);
        step_done();
        lp_normalize(x, x, {}, context);
        step_done();
      }
      synchronize(device(), stream.get());
      return placed.results();
    };
    EXPECT_TRUE(has_same_bits(run_chain(false), run_chain(true)));
  });
}

#if CUDA_VERSION >= 12050

template <class Function>
Function* driver_function(const char* name) {
  void* address = nullptr;
  require(cudaGetDriverEntryPointByVersion(name, &address, CUDA_VERSION, cudaEnableDefault));
  if (address == nullptr) throw std::runtime_error(std::string("the driver lacks ") + name);
  return reinterpret_cast<Function*>(address);
}
#define CALL_DRIVER(name, ...) \
  require(static_cast<cudaError_t>(driver_function<decltype(name)>(#name)(__VA_ARGS__)))

/// A stream of a context with as few multiprocessors as the device allows.
class SmallContext {
 public:
  SmallContext() {
    CUdevResource whole{};
    CUdevResource part{};
    unsigned parts = 1;
    CUdevResourceDesc description = nullptr;
    CALL_DRIVER(cuDeviceGetDevResource, 0, &whole, CU_DEV_RESOURCE_TYPE_SM);
    CALL_DRIVER(cuDevSmResourceSplitByCount, &part, &parts, &whole, nullptr,
                CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING, 4);
    CALL_DRIVER(cuDevResourceGenerateDesc, &description, &part, 1);
    CALL_DRIVER(cuGreenCtxCreate, &context_, description, 0, CU_GREEN_CTX_DEFAULT_STREAM);
    CALL_DRIVER(cuGreenCtxStreamCreate, &stream_, context_, CU_STREAM_NON_BLOCKING, 0);
  }
  SmallContext(const SmallContext&) = delete;
  SmallContext& operator=(const SmallContext&) = delete;
  ~SmallContext() {
    cudaStreamDestroy(stream_);
    destroy_(context_);
  }

  [[nodiscard]] cudaStream_t stream() const { return stream_; }

 private:
  decltype(cuGreenCtxDestroy)* destroy_ =
      driver_function<decltype(cuGreenCtxDestroy)>("cuGreenCtxDestroy");
  CUgreenCtx context_ = nullptr;
  CUstream stream_ = nullptr;
};

NORMKIT_SUITE(Contexts, each_backend(DeviceKind::cuda));

// On a whole Hopper device these take clusters of 8, and the cooperative grid.
TEST_P(Contexts, SmallOneTakesOtherSchedules) {
  const Buffer starts_the_device(1, device());
  const SmallContext small;
  const std::array<Scenario, 3> scenarios = {
      {{.shape = {3, 160'000}}, {.shape = {2, 1'000'000}}, {.shape = {4000, 256}, .axes = {0}}}};
  for_each_case(4 * scenarios.size(), [&](Index i, Random& random) {
    Call call = random_call(i % 2 == 0 ? kLayerNorm : kAddRmsNorm, scenarios.at(i / 4), random);
    SCOPED_TRACE(to_string(call));
    const PlacedCall placed(call, device());
    const Context context = {.stream = small.stream()};
    if (i % 4 < 2) {
      placed.run(context);
    } else {
      require(cudaGraphLaunch(capture(placed, context).get(), small.stream()));
    }
    synchronize(device(), small.stream());
    EXPECT_TRUE(is_accurate(call, placed.results(), backend()));
  });
}

// Restoring a device in its place would create a context on the first GPU.
TEST_P(Contexts, AThreadWithoutOneIsLeftWithoutOne) {
  for_each_case(1, [](Index, Random& random) {
    const Call call = random_call(kLayerNorm, {.shape = {4, 768}}, random);
    const PlacedCall placed(call, device());
    CUcontext current = nullptr;
    std::thread([&] {
      placed.run({});
      CALL_DRIVER(cuCtxGetCurrent, &current);
    }).join();
    EXPECT_EQ(current, nullptr);
    EXPECT_TRUE(is_accurate(call, placed.results(), backend()));
  });
}

#endif

}  // namespace
}  // namespace normkit::test
