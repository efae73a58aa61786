// Bilinear sampling of a vector of points, and its gradient, without gathers or scatters.
//
// A template is stored by cells, each with its four corners side by side. So a lane needs one load
// of four floats, and a 4x4 transposition turns the lanes' cells into a vector per corner.
#pragma once

#include <utility>

#include "cpu/simd.h"

namespace capskit {

// Top left, top right, bottom left, bottom right.
using Cell = float __attribute__((vector_size(16)));
using TwoCells = float __attribute__((vector_size(32)));
using Lanes = std::make_index_sequence<kLanes>;

// Within each four lanes: runs of Run from a and b in turn, starting at lane First.
template <int Run, int First, std::size_t... L>
CAPSKIT_INLINE Vector interleave(Vector a, Vector b, std::index_sequence<L...>) {
  return Vector{(L / Run % 2 ? b : a)[L / 4 * 4 + First + (Run == 1 ? L % 4 / 2 : L % 2)]...};
}

CAPSKIT_INLINE void transpose(Vector (&rows)[4]) {
  const Vector low01 = interleave<1, 0>(rows[0], rows[1], Lanes{});
  const Vector high01 = interleave<1, 2>(rows[0], rows[1], Lanes{});
  const Vector low23 = interleave<1, 0>(rows[2], rows[3], Lanes{});
  const Vector high23 = interleave<1, 2>(rows[2], rows[3], Lanes{});
  rows[0] = interleave<2, 0>(low01, low23, Lanes{});
  rows[1] = interleave<2, 2>(low01, low23, Lanes{});
  rows[2] = interleave<2, 0>(high01, high23, Lanes{});
  rows[3] = interleave<2, 2>(high01, high23, Lanes{});
}

#if __has_builtin(__builtin_shufflevector)
#define CAPSKIT_PICK(Result, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else  // GCC before 12, which then moves one float at a time
#define CAPSKIT_PICK(Result, a, b, ...) pick<Result, __VA_ARGS__>(a, b)
template <class Result, std::size_t... L, class Source>
CAPSKIT_INLINE Result pick(Source a, Source b) {
  constexpr std::size_t kSize = sizeof a / sizeof(float);
  return Result{(L < kSize ? a : b)[L % kSize]...};
}
#endif

// In bytes, by lane. Volatile, or the compiler would hoist all their addresses and spill them.
using Offsets = const volatile std::uint32_t*;

template <class AnyCell>
CAPSKIT_INLINE AnyCell& cell_at(AnyCell* cells, Offsets at) {
  return *reinterpret_cast<AnyCell*>(reinterpret_cast<std::uintptr_t>(cells) + *at);
}

// The cells of every fourth lane, side by side.
template <std::size_t... L>
CAPSKIT_INLINE auto join(const Cell* cells, Offsets at, std::index_sequence<L...>) {
  constexpr std::size_t kHalf = sizeof...(L) / 2;
  if constexpr (kHalf == 2) {
    return cell_at(cells, at);
  } else {
    using Joined = std::conditional_t<kHalf == 4, TwoCells, Vector>;
    constexpr std::make_index_sequence<kHalf> half;
    return Joined(CAPSKIT_PICK(Joined, join(cells, at, half), join(cells, at + kHalf, half), L...));
  }
}

struct Sample {
  Vector value, along_x, along_y;  // with its slopes
};

struct Points {
  alignas(Vector) std::uint32_t cell[kLanes];
  Vector right, down;  // the place within the cell, from 0 to 1

  CAPSKIT_INLINE Sample sample(const Cell* cells) const {
    Vector corners[4];
    CAPSKIT_UNROLL for (int k = 0; k < 4; ++k) corners[k] = join(cells, cell + k, Lanes{});
    transpose(corners);
    const Vector upper = corners[1] - corners[0], lower = corners[3] - corners[2];
    const Vector top = corners[0] + right * upper, rise = corners[2] + right * lower - top;
    return {top + down * rise, upper + down * (lower - upper), rise};
  }

  // Adds the gradient of the sampled values to that of the cells.
  CAPSKIT_INLINE void spread(Vector gradient, Cell* cells) const {
    const Vector bottom = gradient * down, top = gradient - bottom;
    Vector corners[4] = {top - top * right, top * right, bottom - bottom * right, bottom * right};
    transpose(corners);
    Cell by_lane[4][kLanes / 4];
    std::memcpy(by_lane, corners, sizeof corners);
    // Neighbours often share a cell, so they go far apart, or each would wait for the other.
    CAPSKIT_UNROLL for (int k = 0; k < 4; ++k)
      CAPSKIT_UNROLL for (int n = 0; n < kLanes / 4; ++n)
        cell_at(cells, cell + 4 * n + k) += by_lane[k][n];
  }
};

}  // namespace capskit
