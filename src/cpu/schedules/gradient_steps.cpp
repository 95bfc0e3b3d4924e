// The steps of a general backward pass. A `Sweep` goes in lines: along the elements of one cell, or
// across a band of cells.
#include <algorithm>

#include "core/lrn_gradients.hpp"
#include "cpu/gradient_kernels.hpp"
#include "cpu/schedules.hpp"

namespace normkit::cpu {
namespace {

constexpr int kOperands = 8;
using Offsets = std::array<Index, kOperands>;

/// Whatever does not lie as the kernels need it goes through buffers of this many elements.
constexpr Index kBlock = 512;
constexpr Index kTaskElements = 32768;
/// Shorter runs are not worth a call of a kernel each.
constexpr Index kMinRun = 8;

bool runs_across_cells(const Sweep& sweep) {
  const Index run = sweep.reduced()[0].size;
  return (run < kMinRun && sweep.groups > run) ||
         (sweep.groups_are_interleaved() && sweep.groups >= kMinRun);
}

Index cells_per_task(const Sweep& sweep) {
  if (runs_across_cells(sweep)) return std::min(sweep.groups, kBlock);
  return std::max<Index>(kTaskElements / sweep.length, 1);
}

/// Where an operand's elements lie along a line, from its first.
struct Path {
  Index stride = 0;
  const Index* listed = nullptr;  ///< If they are not evenly spaced.

  Index operator[](Index i) const { return listed != nullptr ? listed[i] : i * stride; }
  [[nodiscard]] bool has_stride(Index wanted) const {
    return listed == nullptr && stride == wanted;
  }
};

template <class T>
class Walker {
  using C = Compute<T>;

 public:
  Walker(const Sweep& sweep, Index piece)
      : sweep_(sweep),
        kernels_((*kernels().gradients)[kDTypeOf<T>]),
        piece_(piece),
        begin_(piece * sweep.piece_length),
        end_(std::min(sweep.length, begin_ + sweep.piece_length)) {
    if (sweep.epilogue.has_activation()) line_.epilogue = &sweep.epilogue;
    line_.weighs = sweep.weighs;
    line_.takes_signs = sweep.takes_signs;
    for (int operand = 0; operand < kOperands; ++operand)
      paths_[operand].stride = sweep.reduced()[0].stride[operand];
  }

  void along(Index cell) {
    const Offsets start = sweep_.kept().offsets(cell);
    const Index run = sweep_.reduced()[0].size;
    CompensatedSum<double> first;
    CompensatedSum<double> second;
    for (Index element = begin_; element < end_; element += line_.length) {
      line_.length = std::min({kBlock, end_ - element, run - (element % run)});
      if (!visit(start, element)) continue;
      const GradientSums<double> sums = kernels_.sum(line_);
      first.add(sums.plain);
      second.add(sums.weighted);
    }
    if (!sweep_.has(Sweep::dx))
      sweep_.sums.wide(piece_, start[Sweep::cell]) = {first.total, second.total};
  }

  void across(Index first_cell, Index count) {
    const Offsets start = sweep_.kept().offsets(first_cell);
    find_paths(first_cell, count, start);
    line_.length = count;
    std::array<std::array<C, kBlock>, 2> running{};
    std::array<GradientSums<double>, kBlock> totals{};
    if (!sweep_.has(Sweep::dx)) {
      line_.plain_sums = running[0].data();
      line_.weighted_sums = running[1].data();
    }
    for (Index element = begin_; element < end_; ++element) {
      if (!visit(start, element)) continue;
      kernels_.accumulate(line_);
      if (element + 1 == end_ || (element + 1 - begin_) % kMaxRunningTerms == 0)
        settle(running[0].data(), running[1].data(), count, totals.data());
    }
    for (Index i = 0; i < count && !sweep_.has(Sweep::dx); ++i)
      sweep_.sums.wide(piece_, start[Sweep::cell] + paths_[Sweep::cell][i]) = totals[i];
    line_.plain_sums = line_.weighted_sums = nullptr;
  }

 private:
  /// A buffer that is filled again only when the line moves.
  struct Held {
    std::array<C, kBlock> values;
    Index offset = 0;
    Index count = 0;
  };

  void find_paths(Index first_cell, Index count, const Offsets& start) {
    const AxisSpan<kOperands> kept = sweep_.kept();
    for (int operand = 0; operand < kOperands; ++operand) {
      const Index extent = kept.linear_extent(operand);
      paths_[operand] = {kept[0].stride[operand]};
      if ((first_cell % extent) + count <= extent) continue;
      paths_[operand].listed = lists_[operand].data();
      for (Index i = 0; i < count; ++i)
        lists_[operand][i] = kept.offset(operand, first_cell + i) - start[operand];
    }
  }

  const T* tensor(int operand, Index offset, std::array<T, kBlock>& buffer) const {
    if (!sweep_.has(operand)) return nullptr;
    const T* const from = static_cast<const T*>(sweep_.operands[operand].data) + offset;
    const Path path = paths_[operand];
    if (path.has_stride(1)) return from;
    for (Index i = 0; i < line_.length; ++i) buffer[i] = from[path[i]];
    return buffer.data();
  }

  void set_dy(Index offset) {
    const auto [data, dtype] = sweep_.operands[Sweep::dy];
    const Path path = paths_[Sweep::dy];
    if (dtype == kDTypeOf<T>) {
      line_.dy = tensor(Sweep::dy, offset, staged_[1]);
    } else if (dtype == kDTypeOf<C> && path.has_stride(1)) {
      line_.wide_dy = static_cast<const C*>(data) + offset;
    } else {
      for (Index i = 0; i < line_.length; ++i)
        wide_dy_[i] = read_float<C>(data, dtype, offset + path[i]);
      (sizeof(T) == 2 ? line_.wide_dy : line_.dy) = wide_dy_.data();
    }
  }

  template <class Read>
  const C* hold(Held& held, Index offset, Index count, const Read& read) const {
    if (held.offset != offset || held.count < count) {
      for (Index i = 0; i < count; ++i) held.values[i] = read(i);
      held.offset = offset;
      held.count = count;
    }
    return held.values.data();
  }

  Values parameter(int operand, Index offset, C absent, std::array<C, 2> added, Held& held) const {
    const Operand& from = sweep_.operands[operand];
    const Path path = paths_[operand];
    if (from.dtype == kDTypeOf<C> && path.has_stride(1) && added[0] == 0)
      return {static_cast<const C*>(from.data) + offset, -1};
    const bool is_constant = path.has_stride(0);
    const Index count =
        is_constant ? kMaxVectorBytes / static_cast<Index>(sizeof(C)) : line_.length;
    const auto read = [&](Index i) {
      if (from.data == nullptr) return absent;
      return (read_float<C>(from.data, from.dtype, offset + path[i]) + added[0]) + added[1];
    };
    return {hold(held, offset, count, read), is_constant ? 0 : -1};
  }

  /// Sets the line up. Writes its dx and returns false, or returns true if it is to be summed.
  bool visit(const Offsets& start, Index element) {
    Offsets at = sweep_.reduced().offsets(element);
    for (int operand = 0; operand < kOperands; ++operand) at[operand] += start[operand];
    line_.wanted = line_.x = tensor(Sweep::x, at[Sweep::x], staged_[0]);
    set_dy(at[Sweep::dy]);
    line_.dsum = tensor(Sweep::dsum, at[Sweep::dsum], staged_[2]);
    line_.weight =
        parameter(Sweep::weight, at[Sweep::weight], 1, sweep_.epilogue.offset_as<C>(), weight_);
    line_.bias = parameter(Sweep::bias, at[Sweep::bias], 0, {}, bias_);
    const Path groups = paths_[Sweep::group];
    line_.coefficients_vary = !groups.has_stride(0);
    for (int number = 0; number < kCoefficients; ++number) {
      const C* const column = sweep_.coefficients.column<C>(number) + at[Sweep::group];
      line_.coefficients[number] = groups.has_stride(0) || groups.has_stride(1)
                                       ? column
                                       : hold(coefficients_[number], at[Sweep::group], line_.length,
                                              [&](Index i) { return column[groups[i]]; });
    }
    if (sweep_.sets_marks && kernels_.has_tiny_terms(line_)) {
      const Operand& dy = sweep_.operands[Sweep::dy];
      for (Index i = 0; i < line_.length; ++i) {
        sweep_.coefficients.marks[at[Sweep::group] + groups[i]].note(
            read_float<C>(dy.data, dy.dtype, at[Sweep::dy] + paths_[Sweep::dy][i]),
            static_cast<const C*>(line_.weight.data)[i & line_.weight.mask]);
      }
    }
    if (!sweep_.has(Sweep::dx)) return true;

    T* const dx = static_cast<T*>(sweep_.operands[Sweep::dx].data) + at[Sweep::dx];
    const Path path = paths_[Sweep::dx];
    line_.dx = path.has_stride(1) ? dx : staged_[3].data();
    kernels_.apply(line_);
    for (Index i = 0; i < line_.length && line_.dx != dx; ++i) dx[path[i]] = staged_[3][i];
    return false;
  }

  const Sweep& sweep_;
  const GradientKernels& kernels_;
  Index piece_;
  Index begin_;
  Index end_;
  Line line_;
  std::array<Path, kOperands> paths_;
  std::array<std::array<Index, kBlock>, kOperands> lists_;
  std::array<std::array<T, kBlock>, 4> staged_;
  std::array<C, kBlock> wide_dy_;
  Held weight_;
  Held bias_;
  std::array<Held, kCoefficients> coefficients_;
};

}  // namespace

Index sweep_piece_length(const Sweep& sweep) {
  constexpr Index kMinLines = 256;
  return runs_across_cells(sweep) ? std::max(kTaskElements / cells_per_task(sweep), kMinLines)
                                  : kTaskElements;
}

void run(const Sweep& sweep, const Workers& workers) {
  const DType dtype = sweep.operands[Sweep::x].dtype;
  const Index per_task = cells_per_task(sweep);
  const Index bands = ceil_div(sweep.groups, per_task);
  with_float_type(dtype, [&]<class T>(T) {
    workers.for_each(bands * sweep.sums.pieces, [&](Index task, int /*worker*/) {
      const Index first = task % bands * per_task;
      const Index count = std::min(per_task, sweep.groups - first);
      Walker<T> walker(sweep, task / bands);
      if (runs_across_cells(sweep)) return walker.across(first, count);
      for (Index cell = first; cell < first + count; ++cell) walker.along(cell);
    });
  });
}

void run(const Finish& finish, const Workers& workers) {
  constexpr Index kPartsPerTask = 4096;
  workers.for_each_in_tasks(finish.groups, ceil_div(kPartsPerTask, finish.parts() + 1),
                            [&](Index own) { finish.complete(own, finish.sum(own, 0, 1)); });
}

void run(const Mend& mend, const Workers& workers) {
  with_float_type(mend.problem.dtype(), [&]<class T>(T) {
    workers.for_each_in_tasks(mend.problem.groups, 4096, [&](Index group) {
      if (mend.is_spoiled<Compute<T>>(group)) mend.redo<Compute<T>>(group, Alone());
    });
  });
}

void run(const LrnGradients& problem, const Workers& workers) {
  constexpr Index kPixelsPerTask = 64;
  const Index chunks = ceil_div<Index>(problem.length, kLrnChunk);
  with_float_type(problem.operands[LrnGradients::x].dtype, [&]<class T>(T) {
    workers.for_each(ceil_div(problem.groups, kPixelsPerTask) * chunks, [&](Index task,
                                                                            int /*worker*/) {
      const Index first = task / chunks * kPixelsPerTask;
      for (Index pixel = first; pixel < std::min(first + kPixelsPerTask, problem.groups); ++pixel)
        lrn_gradients<T>(problem, pixel, task % chunks * kLrnChunk);
    });
  });
}

}  // namespace normkit::cpu
