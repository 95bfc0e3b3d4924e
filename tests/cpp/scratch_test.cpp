// Asking how much working memory a call needs, and supplying it.
#include <cstdint>

#include "normkit/memory.hpp"
#include "normkit/runtime.hpp"
#include "support/backward_suite.hpp"
#include "support/fixture.hpp"
#include "support/refusal.hpp"

namespace normkit::test {
namespace {

/// Exactly `size` bytes at an odd address, between guards.
class GuardedScratch {
 public:
  GuardedScratch(std::size_t size, std::size_t offset, Device device)
      : size_(size), offset_(offset), buffer_(offset + size + kGuard, device) {
    const std::vector<std::byte> image(buffer_.size(), kFill);
    copy_bytes(buffer_.data(), device, image.data(), Device::cpu(), image.size());
  }

  [[nodiscard]] Context context() const {
    return {.scratch = static_cast<std::byte*>(buffer_.data()) + offset_, .scratch_bytes = size_};
  }

  [[nodiscard]] bool guards_are_intact() const {
    std::vector<std::byte> image(buffer_.size());
    copy_bytes(image.data(), Device::cpu(), buffer_.data(), buffer_.device(), image.size());
    const auto first = image.begin() + static_cast<Index>(offset_);
    image.erase(first, first + static_cast<Index>(size_));
    return image == std::vector(offset_ + kGuard, kFill);
  }

 private:
  static constexpr std::size_t kGuard = 512;
  /// NaN as a float and -1 as a counter, for a kernel that trusts scratch to start clean.
  static constexpr std::byte kFill{0xff};

  std::size_t size_;
  std::size_t offset_;
  Buffer buffer_;
};

NORMKIT_SUITE(Scratch, each_operator(each_backend()));
NORMKIT_BACKWARD_SUITE(Scratch,
                       each_of(typical_backward_operators(), each_backend_with_gradients()));

TEST_P(Scratch, LargeCallsNeedWhatTheyAskForAndNoMore) {
  for_each_case(kScheduleCount, [](Index i, Random& random) {
    set_num_threads(random.small(1, 4));
    const Call call = draw_schedule(i, random);
    SCOPED_TRACE(to_string(call));
    const PlacedCall placed(call, device());
    const std::size_t bytes = placed.required_scratch_bytes();
    ASSERT_NE(bytes, SIZE_MAX) << "the query stored nothing";
    ASSERT_TRUE(placed.is_untouched());

    const GuardedScratch scratch(bytes, 2 * random.between(100, 300) + 1, device());
    if (bytes > 0) {
      Context too_small = scratch.context();
      --too_small.scratch_bytes;
      EXPECT_TRUE(is_refused(placed, ErrorCode::invalid_value,
                             {"scratch", std::to_string(bytes - 1), std::to_string(bytes)},
                             too_small));
    }
    placed.run(scratch.context());
    EXPECT_TRUE(has_same_bits(placed.results(), execute(call, device())));
    EXPECT_TRUE(scratch.guards_are_intact());
  });
}

TEST_P(Scratch, ComesFromTheCallersAllocator) {
  struct Lender {
    Device device;
    bool has_memory = false;
    std::vector<Buffer> lent = {};
  };
  for_each_case(kScheduleCount, [](Index i, Random& random) {
    const Call call = draw_schedule(i, random);
    SCOPED_TRACE(to_string(call));
    const PlacedCall placed(call, device());
    if (placed.required_scratch_bytes() == 0) return;
    Lender lender = {device()};
    const auto allocate = [](void* user, std::size_t bytes) -> void* {
      Lender& own = *static_cast<Lender*>(user);
      return own.has_memory ? own.lent.emplace_back(bytes, own.device).data() : nullptr;
    };
    const Context context = {.allocator = {allocate, &lender}};
    EXPECT_TRUE(is_refused(placed, ErrorCode::out_of_memory, {"allocator"}, context));
    lender.has_memory = true;
    placed.run(context);
    EXPECT_TRUE(has_same_bits(placed.results(), execute(call, device())));
    ASSERT_EQ(lender.lent.size(), 1U);
    EXPECT_EQ(lender.lent[0].size(), placed.required_scratch_bytes());
  });
}

TEST_P(Scratch, QueryChecksTheArguments) {
  for_each_case(1, [](Index, Random& random) {
    const Call call = draw({4, 8}, {1}, Variety::dense, random);
    PlacedCall placed(call, device());
    placed.views.at(op().inputs.front()).dtype = DType::int32;
    std::size_t bytes = 0;
    EXPECT_TRUE(
        is_refused(placed, ErrorCode::invalid_type, {}, {.required_scratch_bytes = &bytes}));
  });
}

TEST_P(Scratch, MustNotOverlapATensor) {
  for_each_case(1, [](Index, Random& random) {
    const Call call = draw({4, 8}, {1}, Variety::dense, random);
    const PlacedCall placed(call, device());
    for (const auto& [name, view] : placed.views) {
      if (view.device != device()) continue;
      EXPECT_TRUE(is_refused(placed, ErrorCode::invalid_value, {"scratch", "overlap"},
                             {.scratch = view.data, .scratch_bytes = 2}));
    }
  });
}

}  // namespace
}  // namespace normkit::test
