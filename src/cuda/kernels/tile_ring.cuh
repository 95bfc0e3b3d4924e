// A thread's lines of a tile, on their way through its own places of a ring in shared memory.
#pragma once

#include "cuda/kernels/neighbours.cuh"

namespace normkit::cuda {

template <class T, int kWidth, class Norm>
class TileRing {
 public:
  using Unit = Pack<T, kWidth>;
  using Line = std::conditional_t<kWidth == 1, Index, int>;
  static constexpr int kBatch = lines_of_batch(sizeof(Unit));
  static constexpr int kInputs = std::is_same_v<Norm, Gradients> ? 3 : 2;
  /// Values that repeat round the same way at each step, so only this many lines are added in a
  /// row.
  static constexpr int kChain = 16;

  Line first;
  Line end;           ///< 0 for a thread that has no columns.
  bool is_backwards;  ///< The coming pass.
  std::array<const std::byte*, kInputs> starts;

  NORMKIT_DEVICE TileRing(const Norm& problem, const TilePlan& plan)
      : problem_(problem), plan_(plan) {}

  [[nodiscard]] NORMKIT_DEVICE bool is_resident() const { return plan_.batches <= plan_.stages; }
  [[nodiscard]] NORMKIT_DEVICE bool goes_by_element() const {
    return kWidth == 1 && plan_.parameters == TilePlan::Parameters::by_element;
  }

  [[nodiscard]] NORMKIT_DEVICE Index offset(int stream, Line line) const {
    const TileStream& own = plan_.streams[stream];
    if (goes_by_element())
      return stream == TilePlan::kOfElements
                 ? line
                 : problem_.reduced().offset(own.role, line) * own.stride;
    const auto number = static_cast<int>(line);
    return (Index{number} * own.line_stride) + (Index{plan_.inner_lines.divide(number)} * own.gap);
  }

  /// Starts a tile, whose first pass takes so many of the inputs.
  NORMKIT_DEVICE void open(int inputs) {
    is_backwards = false;
    stage_ = first_stage();
    fill(is_resident() ? plan_.inputs : inputs);
  }

  /// One input's pack of a line.
  static NORMKIT_DEVICE Unit load(unsigned place, int stream) {
    return Unit::load(
        static_cast<const T*>(__cvta_shared_to_generic(place + (stream * kBatch * kPitch))));
  }

  [[nodiscard]] NORMKIT_DEVICE Unit gather(int stream, Line line) const {
    const std::byte* const start = starts[stream] + offset(stream, line);
    std::array<T, kWidth> elements;
#pragma unroll
    for (int j = 0; j < kWidth; ++j)
      elements[j] = *reinterpret_cast<const T*>(start + (j * Index{plan_.streams[stream].stride}));
    Unit unit;
    memcpy(&unit, &elements, sizeof unit);
    return unit;
  }

  /// Calls `visit(line, place)` for each of this thread's lines, and with kInStep for as many as
  /// any thread has. `flush(again, is_last)` ends each chain of them.
  template <bool kUnrolls, bool kInStep = false, class Visit, class Flush>
  NORMKIT_DEVICE void walk(int inputs, const Visit& visit, const Flush& flush) {
    if (held_ < inputs) fill(inputs);
    Cursor at = cursor();
    const int members = plan_.members.divisor;
#pragma unroll 1
    for (int left = plan_.batches; left > 0;) {
      const bool again = left != plan_.batches;
#pragma unroll 1
      for (const int stop = max(left - (kChain / kBatch), 0); left > stop; --left) {
        await_copy_groups<kBatchesInFlight>();
#pragma unroll(kUnrolls ? kBatch : 1)
        for (int k = 0; k < kBatch; ++k) {
          if (const Line line = at.line + (k * members); kInStep || line < end)
            visit(line, at.stage + (k * kPitch));
        }
        if (left > plan_.stages) fetch(at.line + (plan_.stages * at.step), at.stage, inputs);
        end_copy_group();
        stage_ = at.stage;
        at.advance();
      }
      flush(again, left == 0);
    }
    if (!is_resident()) held_ = inputs;
    is_backwards = !is_backwards;
  }

 private:
  static constexpr unsigned kPitch = kTileBlock * sizeof(Unit);

  struct Cursor {
    Line line;
    Line step;
    unsigned stage;
    unsigned hop;
    unsigned beyond;
    unsigned restart;

    NORMKIT_DEVICE void advance() {
      line += step;
      stage = stage + hop == beyond ? restart : stage + hop;
    }
  };

  static NORMKIT_DEVICE unsigned first_stage() {
    return static_cast<unsigned>(__cvta_generic_to_shared(dynamic_shared_memory())) +
           (threadIdx.x * sizeof(Unit));
  }

  /// At the coming pass's first batch.
  [[nodiscard]] NORMKIT_DEVICE Cursor cursor() const {
    const Line step = kBatch * plan_.members.divisor;
    const auto hop = static_cast<unsigned>(plan_.stage_bytes);
    const unsigned last = first_stage() + ((plan_.stages - 1) * hop);
    if (is_backwards)
      return {first + ((plan_.batches - 1) * step), -step, stage_, -hop, first_stage() - hop, last};
    return {first, step, stage_, hop, last + hop, first_stage()};
  }

  NORMKIT_DEVICE void fetch(Line first_line, unsigned stage, int inputs) const {
    const auto line = [&](int k) { return first_line + (k * plan_.members.divisor); };
    const auto slot = [&](int stream, int k) {
      return static_cast<T*>(__cvta_shared_to_generic(stage + (((stream * kBatch) + k) * kPitch)));
    };
    if constexpr (sizeof(Unit) < 4) {
#pragma unroll
      for (int stream = 0; stream < kInputs; ++stream) {
        if (stream >= inputs) break;
        std::array<Unit, kBatch> units{};
#pragma unroll
        for (int k = 0; k < kBatch; ++k) {
          if (line(k) < end) units[k] = gather(stream, line(k));
        }
#pragma unroll
        for (int k = 0; k < kBatch; ++k) units[k].store(slot(stream, k));
      }
    } else {
      const bool is_packed = kWidth == 1 || plan_.is_packed;
#pragma unroll(kWidth == 1 ? 2 : kBatch)
      for (int k = 0; k < kBatch; ++k) {
#pragma unroll
        for (int stream = 0; stream < kInputs; ++stream) {
          if (line(k) < end && (stream == 0 || (stream < inputs && is_packed)))
            start_copy<sizeof(Unit)>(slot(stream, k), starts[stream] + offset(stream, line(k)));
        }
      }
#pragma unroll 1
      for (int k = 0; k < (is_packed ? 0 : kBatch) && line(k) < end; ++k) {
#pragma unroll
        for (int stream = 1; stream < kInputs; ++stream) {
          if (stream < inputs) gather(stream, line(k)).store(slot(stream, k));
        }
      }
    }
  }

  /// With the first batches of the coming pass.
  NORMKIT_DEVICE void fill(int inputs) {
    held_ = inputs;
    Cursor at = cursor();
#pragma unroll 1
    for (int i = 0; i < max(plan_.stages, kBatchesInFlight + 1); ++i, at.advance()) {
      if (i < min(plan_.stages, plan_.batches)) fetch(at.line, at.stage, inputs);
      end_copy_group();
    }
  }

  const Norm& problem_;
  const TilePlan& plan_;
  unsigned stage_;  ///< That of the coming pass's first batch.
  int held_;        ///< How many of the inputs the ring has.
};

}  // namespace normkit::cuda
