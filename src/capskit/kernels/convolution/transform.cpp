// The separable transforms of tiled convolution: left * tile * right^T for every channel.
// Channels come last and lie in the vector lanes. plan.py makes the matrices.
#include <algorithm>
#include <vector>

#include "cpu/runtime.h"

namespace capskit {
namespace {

// How one axis of an image is cut into overlapping tiles, each mapped to `planes` values.
struct Axis {
  Index size, tiles, extent, step, padding, planes;
};

struct Range {
  Index begin, end;
};

// The positions of a tile that fall inside the image. The others count as zero.
Range inside(const Axis& axis, Index tile) {
  const Index start = tile * axis.step - axis.padding;
  const Index begin = std::max<Index>(0, -start);
  return {begin, std::max(begin, std::min(axis.extent, axis.size - start))};
}

// A rectangle of pixels. Pixel (row, column) starts at origin + row * stride + column * channels.
struct Window {
  Index origin, stride;
  Range rows, columns;
};

struct Term {
  Index offset;
  float factor;
};

// The non-zero entries of a matrix row within a range: about half, as phases do not mix.
void collect_terms(Matrix matrix, Index row, Range range, Index stride, std::vector<Term>& terms) {
  terms.clear();
  for (Index k = range.begin; k < range.end; ++k)
    if (matrix(row, k) != 0) terms.push_back({(k - range.begin) * stride, matrix(row, k)});
}

// to[0, count) = (or +=) the sum of factor * from[offset, offset + count) over the terms.
template <bool Add>
void combine(const std::vector<Term>& terms, const float* from, Index count, float* to) {
  in_blocks<8>(0, count / kLanes, [&](auto size, Index vector) {
    using P = Pack<size()>;
    const Index at = vector * kLanes;
    P sum = Add ? P::load(to + at) : P::all(0);
    for (const Term& term : terms) sum += term.factor * P::load(from + term.offset + at);
    sum.store(to + at);
  });
  for (Index at = count / kLanes * kLanes; at < count; ++at) {
    float sum = Add ? to[at] : 0;
    for (const Term& term : terms) sum += term.factor * from[term.offset + at];
    to[at] = sum;
  }
}

class Transform {
 public:
  Transform(Matrix left, Matrix right, Index channels)
      : left_(left), right_(right), channels_(channels) {}

  // target[p, q] = (or +=) the sum of left[p, y] * right[q, x] * source[y, x].
  template <bool Add>
  void apply(const float* source, const Window& from, float* target, const Window& to) {
    const Index width = (from.columns.end - from.columns.begin) * channels_;
    const Index corner =
        from.origin + from.rows.begin * from.stride + from.columns.begin * channels_;
    line_.resize(ceil_div(width, kLanes));
    float* const line = reinterpret_cast<float*>(line_.data());
    across_.resize(to.columns.end);
    for (Index q = to.columns.begin; q < to.columns.end; ++q)
      collect_terms(right_, q, from.columns, channels_, across_[q]);
    for (Index p = to.rows.begin; p < to.rows.end; ++p) {
      collect_terms(left_, p, from.rows, from.stride, down_);
      for (Term& term : down_) term.offset += corner;
      combine<false>(down_, source, width, line);
      for (Index q = to.columns.begin; q < to.columns.end; ++q)
        combine<Add>(across_[q], line, channels_,
                     target + (to.origin + p * to.stride + q * channels_));
    }
  }

 private:
  Matrix left_, right_;
  Index channels_;
  std::vector<Vector> line_;
  std::vector<Term> down_;
  std::vector<std::vector<Term>> across_;
};

// Calls visit(window in the image, window in the planes) for each tile of one image.
template <class Visit>
void for_each_tile(const Axis& y, const Axis& x, Index channels, Index image, Visit visit) {
  for (Index row = 0; row < y.tiles; ++row)
    for (Index column = 0; column < x.tiles; ++column) {
      const Index top = row * y.step - y.padding;
      const Index tile = (image * y.tiles + row) * x.tiles + column;
      visit(Window{(top * x.size + column * x.step - x.padding) * channels, x.size * channels,
                   inside(y, row), inside(x, column)},
            Window{tile * y.planes * x.planes * channels, x.planes * channels,
                   {0, y.planes}, {0, x.planes}});
    }
}

}  // namespace

// images (count, height, width, channels) -> planes (count * tiles, P, Q, channels).
// left is (P, extent) and right is (Q, extent). Images with channels_first are turned one at a
// time, while they are in the cache.
CAPSKIT_EXPORT int capskit_tiles_expand(const float* images, float* planes, Index count,
                                        Index channels, Index channels_first, const Axis* y,
                                        const float* left, const Axis* x, const float* right) {
  const Index area = y->size * x->size;
  return status_of([&] {
    parallel_for(count, [&](Index begin, Index end) {
      Transform transform({left, y->extent, 1}, {right, x->extent, 1}, channels);
      const Buffer turned(channels_first ? area * channels : 0);
      for (Index n = begin; n < end; ++n) {
        const float* image = images + n * area * channels;
        if (channels_first) transpose(image, area, channels, area, turned.get(), channels);
        for_each_tile(*y, *x, channels, n, [&](const Window& pixels, const Window& tile) {
          transform.apply<false>(channels_first ? turned.get() : image, pixels, planes, tile);
        });
      }
    });
  });
}

// The adjoint of capskit_tiles_expand: reads planes, writes images. Overlapping tiles add up.
CAPSKIT_EXPORT int capskit_tiles_collapse(float* images, const float* planes, Index count,
                                          Index channels, Index channels_first, const Axis* y,
                                          const float* left, const Axis* x, const float* right) {
  const Index area = y->size * x->size;
  return status_of([&] {
    parallel_for(count, [&](Index begin, Index end) {
      Transform transform({left, 1, y->extent}, {right, 1, x->extent}, channels);
      const Buffer turned(channels_first ? area * channels : 0);
      for (Index n = begin; n < end; ++n) {
        float* const image = images + n * area * channels;
        float* const sums = channels_first ? turned.get() : image;
        std::fill_n(sums, area * channels, 0.f);
        for_each_tile(*y, *x, channels, n, [&](const Window& pixels, const Window& tile) {
          transform.apply<true>(planes, tile, sums, pixels);
        });
        if (channels_first) transpose(sums, channels, area, channels, image, area);
      }
    });
  });
}

}  // namespace capskit
