// Which pixels lie under a warped template, and where on it.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "rendering/bilinear.h"

namespace capskit {

CAPSKIT_INLINE Integers whole(Vector values) { return __builtin_convertvector(values, Integers); }

template <std::size_t... L>
CAPSKIT_INLINE Vector counting(std::index_sequence<L...>) { return Vector{float(L)...}; }
CAPSKIT_INLINE Vector lanes() { return counting(Lanes{}); }

// One coordinate of a template, in cells, as a function of a pixel's column and row.
struct Axis {
  float per_column, per_row, start, end;  // the template lies between 0 and end

  // Narrows the columns [first, last] of some rows to those on the template. NaN narrows nothing.
  CAPSKIT_INLINE void narrow(Vector rows, Vector& first, Vector& last) const {
    const Vector at_zero = per_row * rows + start;
    if (std::abs(per_column) < 1e-12f) {
      last = select((at_zero > 0) & (at_zero < end), last, Vector{} - 1);
      return;
    }
    Vector enters = -at_zero / per_column, leaves = (end - at_zero) / per_column;
    if (per_column < 0) std::swap(enters, leaves);
    first = select(enters > first, enters, first);
    last = select(leaves < last, leaves, last);
  }
};

// A vector of pixels, side by side in one row.
struct Run {
  Points points;
  Index at;
  float column, row;
};

// The length of a pixel, where the canvas runs from -1 to 1.
inline float spacing(Index pixels) { return 2.f / std::max<Index>(pixels - 1, 1); }

class Footprint {
 public:
  Footprint(Index height, Index width, Index pitch)
      : runs(height * ceil_div(width, kLanes)), height_(height), width_(width), pitch_(pitch) {}

  // Fills the first runs, and gives their end. In one loop with the drawing, each step would wait
  // for the one before; in loops of their own, the processor overlaps many vectors.
  CAPSKIT_INLINE const Run* find(const float* inverse, Index rows, Index columns) {
    const Axis across = axis(inverse, columns), down = axis(inverse + 3, rows);
    Run* end = runs.data();
    for (Index top = 0; top < height_; top += kLanes) {
      Vector first{}, last = first + float(width_ - 1);
      across.narrow(lanes() + float(top), first, last);
      down.narrow(lanes() + float(top), first, last);
      const Integers from = whole(select(first <= last, first, Vector{}));
      const Integers to = whole(select(first <= last, last, Vector{} - 1));
      for (Index k = 0; k < std::min<Index>(kLanes, height_ - top); ++k)
        for (Index column = from[k]; column <= to[k]; column += kLanes, ++end)
          end->at = (top + k) * pitch_ + column, end->column = column, end->row = top + k;
    }
    for (Run* run = runs.data(); run < end; ++run) locate(across, down, *run);
    return end;
  }

  std::vector<Run> runs;

 private:
  Axis axis(const float* row, Index texels) const {
    const float half = (texels - 1) / 2.f;
    return {half * row[0] * spacing(width_), half * row[1] * spacing(height_),
            half * (row[2] - row[0] - row[1] + 1) + 1, texels + 1.f};
  }

  // A lane that is off the template gets its own cell of zeros; those come first.
  static CAPSKIT_INLINE void locate(const Axis& across, const Axis& down, Run& run) {
    const Vector columns = lanes() + run.column;
    Vector x = across.per_column * columns + (across.per_row * run.row + across.start);
    Vector y = down.per_column * columns + (down.per_row * run.row + down.start);
    const Integers inside = (x > 0) & (x < across.end) & (y > 0) & (y < down.end);
    x = select(inside, x, Vector{}), y = select(inside, y, Vector{});
    const Vector left = __builtin_convertvector(whole(x), Vector);
    const Vector top = __builtin_convertvector(whole(y), Vector);
    const Vector cell = select(inside, top * across.end + left + float(kLanes), lanes());
    const Integers bytes = whole(cell) * std::int32_t{sizeof(Cell)};
    std::memcpy(run.points.cell, &bytes, sizeof bytes);
    run.points.right = x - left, run.points.down = y - top;
  }

  const Index height_, width_, pitch_;
};

}  // namespace capskit
