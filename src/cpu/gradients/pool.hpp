// The sums that kernels leave for each line or column, on their way into float64 totals.
#pragma once

#include <algorithm>
#include <utility>

#include "cpu/gradients/groups.hpp"
#include "cpu/gradients/paths.hpp"

namespace normkit::cpu {

template <class C, int kCount>
class Pool {
 public:
  Pool(const Side& side, bool is_by_column, const Path& path, Arena& arena)
      : is_by_column_(is_by_column), path_(path) {
    for (C*& array : sums_) array = arena.take<C>(side.count);
    for (auto& array : held_) array = kHolds ? arena.take<CompensatedSum<C>>(side.count) : nullptr;
  }

  /// Makes ready for a block whose members' totals start at `offset`. With no totals, its sums are
  /// dropped.
  void open(GradientBlock& block, const Totals& totals, Index offset) {
    const Index count = is_by_column_ ? block.width : block.lines;
    if (offset != offset_) flush();
    if (!is_by_column_ || count != count_ || terms_ + block.lines > kMaxChain) end_chain();
    if (is_by_column_ && terms_ == 0) {
      for (C* const array : sums_) std::fill_n(array, round_up(count, kVector), C{0});
    }
    std::ranges::copy(sums_, block.sums.begin());
    totals_ = totals;
    offset_ = offset;
    count_ = count;
    terms_ += block.lines;
  }

  void flush() {
    end_chain();
    if constexpr (kHolds)
      add_to_totals(std::exchange(held_count_, 0),
                    [&](int sum, Index i) { return held_[sum][i].total; });
  }

 private:
  static constexpr Index kVector = kMaxVectorBytes / sizeof(C);
  /// The totals are no wider than float64 sums, which therefore gather in compensated ones first.
  static constexpr bool kHolds = sizeof(C) == sizeof(double);

  void end_chain() {
    if (std::exchange(terms_, 0) == 0 || totals_[0] == nullptr) return;
    if constexpr (kHolds) {
      for (int sum = 0; sum < kCount; ++sum) {
        for (Index i = held_count_; i < count_; ++i) held_[sum][i] = {};
        for (Index i = 0; i < count_; ++i) held_[sum][i].add(sums_[sum][i]);
      }
      held_count_ = std::max(held_count_, count_);
    } else {
      add_to_totals(count_, [sums = sums_](int sum, Index i) { return sums[sum][i]; });
    }
  }

  template <class Term>
  void add_to_totals(const Index count, const Term term) const {
    const Path path = path_;
    if (count > 0 && path.has_step(1)) {
      for (int sum = 0; sum < kCount; ++sum) {
        double* const to = totals_[sum] + offset_;
        for (Index i = 0; i < count; ++i) to[i] += term(sum, i);
      }
      return;
    }
    // Neighbours often have the same total, which is then added to once.
    for (Index i = 0; i < count;) {
      const Index at = path[i];
      std::array<double, kCount> run{};
      for (; i < count && path[i] == at; ++i) {
        for (int sum = 0; sum < kCount; ++sum) run[sum] += term(sum, i);
      }
      for (int sum = 0; sum < kCount; ++sum) totals_[sum][offset_ + at] += run[sum];
    }
  }

  bool is_by_column_;
  const Path& path_;
  std::array<C*, kCount> sums_;
  std::array<CompensatedSum<C>*, kCount> held_;
  Totals totals_{};
  Index offset_ = 0;
  Index count_ = 0;
  Index held_count_ = 0;
  Index terms_ = 0;
};

}  // namespace normkit::cpu
