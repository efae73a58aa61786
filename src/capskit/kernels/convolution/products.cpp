// The matrix products of tiled convolution, one or a few per plane, read in place with any
// strides. torch.bmm would need the operands copied, and its BLAS is slow on AMD processors.
#include <algorithm>
#include <vector>

#include "cpu/runtime.h"

namespace capskit {
namespace {

using Columns = Pack<2>;
constexpr int kRows = kRegisters == 32 ? 12 : 6;  // the sums fill three quarters of the registers
// Both packed blocks fit in L2, and one panel of the left one in L1.
constexpr Index kRowBlock = 24 * 6, kColumnBlock = 256, kDepthBlock = 256;
constexpr Index kPitch = kDepthBlock + 16;  // an even one would crowd a few sets of the cache

// Strides of a stack of matrices.
struct Strides {
  Index plane, row, column;
};

// Copies source (lines, depth) into panels (ceil(lines / Width), depth, Width), zero-padded.
// Either of its strides is 1; the other is too long for the hardware to prefetch.
template <int Width>
void pack(Matrix source, Index lines, Index depth, float* panels) {
  const Index whole = lines / Width * Width;
  if (whole < lines) std::fill_n(panels + whole * depth, Width * depth, 0.f);
  if (source.row_stride == 1) {
    for (Index k = 0; k < depth; ++k) {
      if (k + 2 < depth) prefetch(&source(0, k + 2), lines);
      for (Index line = 0; line < whole; line += Width)
        std::memcpy(panels + line * depth + k * Width, &source(line, k), Width * sizeof(float));
      for (Index line = whole; line < lines; ++line)
        panels[whole * depth + k * Width + line - whole] = source(line, k);
    }
    return;
  }
  for (Index line = 0; line < lines; line += Width)
    transpose(&source(line, 0), source.row_stride, std::min<Index>(Width, lines - line), depth,
              panels + line * depth, Width);
}

// out (rows, columns) = (or +=) one panel of the left matrix times one of the right.
CAPSKIT_INLINE void multiply_panels(Matrix left, const Columns* right, Index depth, bool add,
                                    float* out, Index stride, Index rows, Index columns) {
  Columns sums[kRows];
  for (Index r = 0; r < rows; ++r) prefetch(out + r * stride, columns);
  multiply_block<kRows>(left, right, depth,
                        [&](int r, const Columns& sum) { sum.store(sums[r].lanes()); });
  for (Index r = 0; r < rows; ++r, out += stride) {
    if (columns == Columns::kWidth) {
      (add ? sums[r] + Columns::load(out) : sums[r]).store(out);
      continue;
    }
    for (Index c = 0; c < columns; ++c) out[c] = sums[r].lanes()[c] + (add ? out[c] : 0);
  }
}

class Multiplier {
 public:
  Multiplier(Index rows, Index columns, Index depth)
      : rows_(rows), columns_(columns), depth_(depth),
        left_(ceil_div(std::min(rows, kRowBlock), kRows) * kRows * kPitch),
        right_(ceil_div(std::min(columns, kColumnBlock), Columns::kWidth) *
               std::min(depth, kDepthBlock)) {}

  // out = (or +=) a * b
  void multiply(Matrix a, Matrix b, bool add, float* out, Index stride) {
    for (Index k = 0; k < depth_; k += kDepthBlock)
      for (Index column = 0; column < columns_; column += kColumnBlock) {
        const Index depth = std::min(kDepthBlock, depth_ - k);
        const Index columns = std::min(kColumnBlock, columns_ - column);
        pack<Columns::kWidth>(b.from(k, column).transposed(), columns, depth, right_[0].lanes());
        for (Index row = 0; row < rows_; row += kRowBlock) {
          const Index rows = std::min(kRowBlock, rows_ - row);
          float* const to = out + row * stride + column;
          if (a.row_stride == 1) {
            pack<kRows>(a.from(row, k), rows, depth, left_.data());
            multiply_packed<false>(rows, columns, depth, add || k > 0, to, stride);
          } else {  // copying whole rows is far quicker than turning them into panels
            for (Index r = 0; r < rows; ++r) std::copy_n(&a(row + r, k), depth, &left_[r * kPitch]);
            multiply_packed<true>(rows, columns, depth, add || k > 0, to, stride);
          }
        }
      }
  }

 private:
  template <bool ByRows>
  void multiply_packed(Index rows, Index columns, Index depth, bool add, float* out, Index stride) {
    for (Index r = 0; r < rows; r += kRows)
      for (Index c = 0; c < columns; c += Columns::kWidth)
        multiply_panels(ByRows ? Matrix{&left_[r * kPitch], kPitch, 1}
                               : Matrix{&left_[r * depth], 1, kRows},
                        &right_[c / Columns::kWidth * depth], depth, add,
                        out + r * stride + c, stride, std::min<Index>(kRows, rows - r),
                        std::min<Index>(Columns::kWidth, columns - c));
  }

  Index rows_, columns_, depth_;
  std::vector<float> left_;
  std::vector<Columns> right_;
};

}  // namespace

// out[planes_out[t]] = the sum of a[planes_a[t]] * b[planes_b[t]] over the terms t that name it.
// Terms of one output plane are adjacent. sizes: rows, columns, depth. out's columns are dense.
CAPSKIT_EXPORT int capskit_plane_products(const float* a, const Strides* in_a,
                                          const Index* planes_a, const float* b,
                                          const Strides* in_b, const Index* planes_b, float* out,
                                          const Strides* in_out, const Index* planes_out,
                                          Index terms, const Index* sizes) {
  const auto continues = [&](Index t) {
    return t > 0 && t < terms && planes_out[t] == planes_out[t - 1];
  };
  return status_of([&] {
    parallel_for(terms, [&](Index begin, Index end) {
      // An output plane belongs to the thread that has its first term.
      while (continues(begin)) ++begin;
      while (continues(end)) ++end;
      Multiplier multiplier(sizes[0], sizes[1], sizes[2]);
      for (Index t = begin; t < end; ++t)
        multiplier.multiply({a + planes_a[t] * in_a->plane, in_a->row, in_a->column},
                            {b + planes_b[t] * in_b->plane, in_b->row, in_b->column}, continues(t),
                            out + planes_out[t] * in_out->plane, in_out->row);
    });
  });
}

}  // namespace capskit
