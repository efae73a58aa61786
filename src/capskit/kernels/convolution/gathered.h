// Matrix products whose left operand is read in place, through tables of offsets.
#pragma once

#include <vector>

#include "cpu/simd.h"

namespace capskit {

constexpr int kWidestProduct = kRegisters == 32 ? 4 : 2;  // vectors in a row of sums

// Entry (r, k) is data[rows[r] + columns[k]].
struct Gathered {
  const float* data;
  const Index *rows, *columns;
  Index row_count, depth;
};

inline std::vector<Index> evenly_spaced(Index count, Index stride) {
  std::vector<Index> offsets(count);
  for (Index k = 0; k < count; ++k) offsets[k] = k * stride;
  return offsets;
}

// Calls emit(row, first column, Pack of sums) for all of left * right. right has `vectors` whole
// vectors in a row, and its rows lie `stride` floats apart.
template <class Emit>
void multiply_gathered(const Gathered& left, const float* right, Index stride, Index vectors,
                       Emit emit) {
  in_blocks<kWidestProduct>(0, vectors, [&](auto width, Index vector) {
    using P = Pack<decltype(width)::value>;
    // The sums fill up to three quarters of the registers, and each row needs a pointer too.
    in_blocks<width() == kWidestProduct ? 6 : 8>(0, left.row_count, [&](auto height, Index row) {
      constexpr int kRows = decltype(height)::value;
      P sums[kRows];
      const float* starts[kRows];
      CAPSKIT_UNROLL for (int r = 0; r < kRows; ++r) {
        sums[r] = P::all(0);
        starts[r] = left.data + left.rows[row + r];
      }
      const float* const factors = right + vector * kLanes;
      _Pragma("GCC unroll 4") for (Index k = 0; k < left.depth; ++k) {
        const P factor = P::load(factors + k * stride);
        const Index column = left.columns[k];
        CAPSKIT_UNROLL for (int r = 0; r < kRows; ++r) sums[r] += starts[r][column] * factor;
      }
      CAPSKIT_UNROLL for (int r = 0; r < kRows; ++r) emit(row + r, vector * kLanes, sums[r]);
    });
  });
}

}  // namespace capskit
