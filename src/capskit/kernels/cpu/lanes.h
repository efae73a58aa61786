// Work across the lanes of vectors: sums, maxima and transposes, all from one shuffle.
#pragma once

#include <utility>

#include "cpu/simd.h"

namespace capskit {

// Lane k of the result is lane Choice::of(k) of a and b laid end to end.
template <class Choice, int... Lane>
CAPSKIT_INLINE Vector shuffle(Vector a, Vector b, std::integer_sequence<int, Lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Choice::of(Lane)...);
#else
  return __builtin_shuffle(a, b, Integers{Choice::of(Lane)...});
#endif
}

// Of every two runs of Run lanes, the first (or the second) of a, and then that of b.
template <int Run, bool Second>
struct Runs {
  static constexpr int of(int lane) {
    return (lane & ~Run) + (Second ? Run : 0) + (lane & Run ? kLanes : 0);
  }
  static CAPSKIT_INLINE Vector from(Vector a, Vector b) {
    return shuffle<Runs>(a, b, std::make_integer_sequence<int, kLanes>{});
  }
};

template <int Run = kLanes / 2, class Combine>
CAPSKIT_INLINE float fold_lanes(Vector values, Combine combine) {
  values = combine(values, Runs<Run, true>::from(values, values));
  if constexpr (Run > 1) return fold_lanes<Run / 2>(values, combine);
  else return values[0];
}

CAPSKIT_INLINE float lane_sum(Vector values) {
  return fold_lanes(values, [](Vector a, Vector b) { return a + b; });
}

CAPSKIT_INLINE float lane_max(Vector values) {
  return fold_lanes(values, [](Vector a, Vector b) { return select(a > b, a, b); });
}

// Lane k of the result is the sum of rows[k], for kLanes rows.
template <int Run = 1>
CAPSKIT_INLINE Vector lane_sums(const Vector* rows) {
  if constexpr (Run == kLanes) {
    return rows[0];
  } else {
    const Vector a = lane_sums<2 * Run>(rows), b = lane_sums<2 * Run>(rows + Run);
    return Runs<Run, false>::from(a, b) + Runs<Run, true>::from(a, b);
  }
}

template <int Run = kLanes / 2>
CAPSKIT_INLINE void transpose_square(Vector (&rows)[kLanes]) {
  CAPSKIT_UNROLL for (int r = 0; r < kLanes; ++r) {
    if (r & Run) continue;
    const Vector a = rows[r], b = rows[r + Run];
    rows[r] = Runs<Run, false>::from(a, b);
    rows[r + Run] = Runs<Run, true>::from(a, b);
  }
  if constexpr (Run > 1) transpose_square<Run / 2>(rows);
}

// to[c * to_stride + r] = from[r * from_stride + c] for r < rows and c < columns.
inline void transpose(const float* from, Index from_stride, Index rows, Index columns, float* to,
                      Index to_stride) {
  const Index whole_rows = rows / kLanes * kLanes, whole_columns = columns / kLanes * kLanes;
  for (Index r = 0; r < whole_rows; r += kLanes)
    for (Index c = 0; c < whole_columns; c += kLanes) {
      Vector square[kLanes];
      CAPSKIT_UNROLL for (int k = 0; k < kLanes; ++k)
        square[k] = load(from + (r + k) * from_stride + c);
      transpose_square(square);
      CAPSKIT_UNROLL for (int k = 0; k < kLanes; ++k)
        store(square[k], to + (c + k) * to_stride + r);
    }
  for (Index r = 0; r < rows; ++r)
    for (Index c = r < whole_rows ? whole_columns : 0; c < columns; ++c)
      to[c * to_stride + r] = from[r * from_stride + c];
}

}  // namespace capskit
