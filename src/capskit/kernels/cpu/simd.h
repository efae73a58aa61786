// Vector arithmetic of a width that the kernels do not know, in GCC/Clang vector extensions.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#define CAPSKIT_INLINE inline __attribute__((always_inline))
#define CAPSKIT_UNROLL _Pragma("GCC unroll 16")

namespace capskit {

using Index = std::int64_t;

constexpr int kLanes = CAPSKIT_LANES;
#if CAPSKIT_LANES == 16 || defined(__aarch64__)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif

using Vector = float __attribute__((vector_size(4 * kLanes)));
using Integers = std::int32_t __attribute__((vector_size(4 * kLanes)));

constexpr Index ceil_div(Index count, Index size) { return (count + size - 1) / size; }

CAPSKIT_INLINE void prefetch(const float* first, Index count) {
  for (Index k = 0; k < count; k += 16) __builtin_prefetch(first + k);
}

CAPSKIT_INLINE Vector select(Integers condition, Vector yes, Vector no) {
  return (Vector)((condition & (Integers)yes) | (~condition & (Integers)no));
}

CAPSKIT_INLINE Vector at_least(float lowest, Vector values) {  // NaN stays NaN
  return select(values < lowest, lowest - Vector{}, values);
}

CAPSKIT_INLINE Vector load(const float* from) {
  Vector loaded;
  std::memcpy(&loaded, from, sizeof loaded);
  return loaded;
}

CAPSKIT_INLINE void store(Vector values, float* to) { std::memcpy(to, &values, sizeof values); }

// The same for `count` lanes; the others are read as zero.
CAPSKIT_INLINE Vector load_first(Index count, const float* from) {
  Vector loaded{};
  std::memcpy(&loaded, from, count * sizeof(float));
  return loaded;
}

CAPSKIT_INLINE void store_first(Index count, Vector values, float* to) {
  std::memcpy(to, &values, count * sizeof(float));
}

CAPSKIT_INLINE Integers first_lanes(Index count) {
  Integers numbers{};
  CAPSKIT_UNROLL for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers < int(count);
}

// ln x for normal x > 0, and not finite where x is not: n ln 2 plus the series of 2 artanh.
CAPSKIT_INLINE Vector logarithm(Vector x) {
  constexpr int kRootOfHalf = 0x3f3504f3;  // its bits; x / 2^n lies between it and its inverse
  const Integers bits = (Integers)x & INT32_MAX, n = (bits - kRootOfHalf) >> 23;
  const Vector rest = (Vector)(bits - n * (1 << 23));
  const Vector z = (rest - 1) / (rest + 1), square = z * z;
  const Vector series = 2 + square * (2.f / 3 + square * (0.4f + square * (2.f / 7)));
  return __builtin_convertvector(n, Vector) * 0.693147181f + z * series + (x - x);
}

// e^x for x < 88, to about 2e-7: 2^n times the Taylor series of what is left over.
CAPSKIT_INLINE Vector exponential(Vector x) {
  constexpr float kLowest = -87.f;         // 2^n stays a normal number
  constexpr float kRounder = 12582912.f;   // adding 1.5 * 2^23 leaves round(x) in the low bits
  constexpr float kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f;
  const Integers in_range = x > kLowest;
  x = select(in_range, x, Vector{});
  const Vector shifted = x * 1.44269504f + kRounder;
  const Vector n = shifted - kRounder;
  const Vector rest = x - n * kLn2High - n * kLn2Low;
  Vector series = rest * (1.f / 720) + 1.f / 120;
  series = series * rest + 1.f / 24;
  series = series * rest + 1.f / 6;
  series = series * rest + 0.5f;
  series = series * rest + 1.f;
  series = series * rest + 1.f;
  const Integers power = (((Integers)shifted + 127) & 255) << 23;
  return select(in_range, series * (Vector)power, Vector{});
}

// N vectors side by side, so that one broadcast scalar feeds N multiplications.
template <int N>
struct Pack {
  static constexpr int kWidth = N * kLanes;
  Vector part[N];

  template <class Function>
  static CAPSKIT_INLINE Pack of(Function each_part) {
    Pack result;
    CAPSKIT_UNROLL for (int n = 0; n < N; ++n) result.part[n] = each_part(n);
    return result;
  }
  static CAPSKIT_INLINE Pack all(float value) {
    return of([&](int) { return value - Vector{}; });
  }
  static CAPSKIT_INLINE Pack load(const float* from) {
    return of([&](int n) { return capskit::load(from + n * kLanes); });
  }
  CAPSKIT_INLINE void store(float* to) const {
    CAPSKIT_UNROLL for (int n = 0; n < N; ++n) capskit::store(part[n], to + n * kLanes);
  }
  float* lanes() { return reinterpret_cast<float*>(part); }
  const float* lanes() const { return reinterpret_cast<const float*>(part); }

  friend CAPSKIT_INLINE Pack operator+(const Pack& a, const Pack& b) {
    return of([&](int n) { return a.part[n] + b.part[n]; });
  }
  friend CAPSKIT_INLINE Pack operator-(const Pack& a, const Pack& b) {
    return of([&](int n) { return a.part[n] - b.part[n]; });
  }
  friend CAPSKIT_INLINE Pack operator*(const Pack& a, const Pack& b) {
    return of([&](int n) { return a.part[n] * b.part[n]; });
  }
  friend CAPSKIT_INLINE Pack operator/(const Pack& a, const Pack& b) {
    return of([&](int n) { return a.part[n] / b.part[n]; });
  }
  friend CAPSKIT_INLINE Pack operator*(float a, const Pack& b) {
    return of([&](int n) { return a * b.part[n]; });
  }
  CAPSKIT_INLINE void operator+=(const Pack& other) {
    CAPSKIT_UNROLL for (int n = 0; n < N; ++n) part[n] += other.part[n];
  }
  friend CAPSKIT_INLINE Pack max(const Pack& a, const Pack& b) {
    return of([&](int n) { return select(a.part[n] > b.part[n], a.part[n], b.part[n]); });
  }
  friend CAPSKIT_INLINE Pack exponential(const Pack& x) {
    return of([&](int n) { return exponential(x.part[n]); });
  }
};

// Covers [start, end) with calls body(size, first), size being a compile-time constant: blocks
// of Size while they fit, then of half that, down to 1.
template <int Size, class Body>
CAPSKIT_INLINE void in_blocks(Index start, Index end, Body body) {
  for (; start + Size <= end; start += Size) body(std::integral_constant<int, Size>{}, start);
  if constexpr (Size > 1) in_blocks<Size / 2>(start, end, body);
}

// A read-only view of a matrix with any strides.
struct Matrix {
  const float* data;
  Index row_stride, column_stride;

  const float& operator()(Index row, Index column) const {
    return data[row * row_stride + column * column_stride];
  }
  Matrix from(Index row, Index column) const {
    return {&(*this)(row, column), row_stride, column_stride};
  }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
};

// emit(r, sum over k < depth of a(r, k) * b[k]) for r < Rows, with the sums held in registers.
template <int Rows, class P, class Emit>
CAPSKIT_INLINE void multiply_block(Matrix a, const P* b, Index depth, Emit emit) {
  P sums[Rows];
  CAPSKIT_UNROLL for (int r = 0; r < Rows; ++r) sums[r] = P::all(0);
  _Pragma("GCC unroll 8") for (Index k = 0; k < depth; ++k) {
    const P factor = P::load(b[k].lanes());
    CAPSKIT_UNROLL for (int r = 0; r < Rows; ++r) sums[r] += a(r, k) * factor;
  }
  CAPSKIT_UNROLL for (int r = 0; r < Rows; ++r) emit(r, sums[r]);
}

// The same for any number of rows.
template <class P, class Emit>
CAPSKIT_INLINE void multiply(Matrix a, Index rows, const P* b, Index depth, Emit emit) {
  constexpr int kRows = 8 * kLanes / P::kWidth;  // eight sums hide the latency of two FMA units
  in_blocks<kRows>(0, rows, [&](auto size, Index first) {
    multiply_block<size()>(a.from(first, 0), b, depth,
                           [&](int r, const P& sum) { emit(first + r, sum); });
  });
}

}  // namespace capskit
