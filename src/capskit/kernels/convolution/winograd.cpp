// 3x3 convolution at stride 1 by Winograd's F(4x4, 3x3); reference.py is the definition.
//
// A 4x4 tile of outputs is A^T [(G filter G^T) * (B tile B^T)] A: 36 products in place of 144
// (Lavin and Gray 2016). Each of the 36 is a "plane", in which the sum over input channels is a
// matrix product. A block of tiles goes through all three steps while it is in the cache. Channels
// come last and fill whole vectors.
#include <algorithm>

#include "convolution/gathered.h"
#include "cpu/runtime.h"

namespace capskit {
namespace {

constexpr int kTile = 4, kSide = 6, kPlanes = kSide * kSide;
constexpr Index kBlock = 24;  // tiles
constexpr Index kFilterWork = 8;  // transforming the filters takes as long as so many tiles

// The points of interpolation are 0, +-p, +-q and infinity. These round less than 1 and 2 do.
constexpr float p = 0.625f, q = 1.5f, pp = p * p, qq = q * q;
constexpr float kAtP = 1 / (2 * pp * (pp - qq)), kAtQ = 1 / (2 * qq * (qq - pp));

struct B {
  static constexpr int kRows = kSide, kColumns = kSide;
  static constexpr float entries[kRows][kColumns] = {
      {pp * qq, 0, -pp - qq, 0, 1, 0}, {0, -p * qq, -qq, p, 1, 0},
      {0, p * qq, -qq, -p, 1, 0},      {0, -q * pp, -pp, q, 1, 0},
      {0, q * pp, -pp, -q, 1, 0},      {0, pp * qq, 0, -pp - qq, 0, 1}};
  static constexpr float at(int row, int column) { return entries[row][column]; }
};

struct G {
  static constexpr int kRows = kSide, kColumns = 3;
  static constexpr float entries[kRows][kColumns] = {
      {1 / (pp * qq), 0, 0},       {kAtP, kAtP * p, kAtP * pp},  {kAtP, -kAtP * p, kAtP * pp},
      {kAtQ, kAtQ * q, kAtQ * qq}, {kAtQ, -kAtQ * q, kAtQ * qq}, {0, 0, 1}};
  static constexpr float at(int row, int column) { return entries[row][column]; }
};

struct A {
  static constexpr int kRows = kSide, kColumns = kTile;
  static constexpr float entries[kRows][kColumns] = {
      {1, 0, 0, 0},       {1, p, pp, p * pp},   {1, -p, pp, -p * pp},
      {1, q, qq, q * qq}, {1, -q, qq, -q * qq}, {0, 0, 0, 1}};
  static constexpr float at(int row, int column) { return entries[row][column]; }
};

template <class M>
struct Transposed {
  static constexpr int kRows = M::kColumns, kColumns = M::kRows;
  static constexpr float at(int row, int column) { return M::at(column, row); }
};

// Row `row` of M times `values`. Once unrolled, its zeros and ones cost nothing.
template <class M>
CAPSKIT_INLINE Vector row_times(int row, const Vector* values) {
  Vector sum = -Vector{};  // the compiler may drop an added -0, but not an added 0
  CAPSKIT_UNROLL for (int k = 0; k < M::kColumns; ++k)
    if (M::at(row, k) != 0) sum += M::at(row, k) * values[k];
  return sum;
}

// Calls write(k, value) for the entries of M X M^T, where read(k) gives those of X, row by row.
template <class M, class Read, class Write>
CAPSKIT_INLINE void transform(Read read, Write write) {
  Vector half[M::kRows][M::kColumns];
  CAPSKIT_UNROLL for (int x = 0; x < M::kColumns; ++x) {
    Vector column[M::kColumns];
    CAPSKIT_UNROLL for (int y = 0; y < M::kColumns; ++y) column[y] = read(y * M::kColumns + x);
    CAPSKIT_UNROLL for (int y = 0; y < M::kRows; ++y) half[y][x] = row_times<M>(y, column);
  }
  CAPSKIT_UNROLL for (int y = 0; y < M::kRows; ++y) {
    CAPSKIT_UNROLL for (int x = 0; x < M::kRows; ++x)
      write(y * M::kRows + x, row_times<M>(x, half[y]));
  }
}

// In the order that winograd.py sends. The padding is the same on all sides.
struct Sizes {
  Index batch, in_channels, out_channels, height, width, padding;

  Index out_height() const { return height + 2 * padding - 2; }
  Index out_width() const { return width + 2 * padding - 2; }
  Index tiles_down() const { return ceil_div(out_height(), kTile); }
  Index tiles_across() const { return ceil_div(out_width(), kTile); }
  Index tiles() const { return batch * tiles_down() * tiles_across(); }
  Index work(Index count) const { return count * kPlanes * in_channels * out_channels; }
};

// Where the pixels of one tile are. Those beyond the image's edge are all at `outside`.
template <int Side, class Float>
struct Tile {
  Tile(const Sizes& s, Index tile, Float* images, Float* outside) {
    constexpr bool kInput = Side == kSide;
    const Index height = kInput ? s.height : s.out_height(), margin = kInput ? s.padding : 0;
    const Index width = kInput ? s.width : s.out_width();
    const Index channels = kInput ? s.in_channels : s.out_channels;
    const Index row = tile / s.tiles_across(), image = row / s.tiles_down();
    const Index top = row % s.tiles_down() * kTile - margin;
    const Index left = tile % s.tiles_across() * kTile - margin;
    Float** pixel = pixels;
    for (Index y = top; y < top + Side; ++y)
      for (Index x = left; x < left + Side; ++x) {
        const bool inside = 0 <= y && y < height && 0 <= x && x < width;
        *pixel++ = inside ? images + ((image * height + y) * width + x) * channels : outside;
      }
  }

  Float* pixels[Side * Side];
};

// (row, plane, channel), of tiles or of filters. It starts with no values.
class Planes {
 public:
  Planes(Index rows, Index channels)
      : channels(channels),
        stride(kPlanes * channels + kLanes),  // an even stride would crowd a few sets of the cache
        values_(rows * stride) {}

  float* at(Index row, int plane) const {
    return values_.get() + row * stride + plane * channels;
  }

  const Index channels, stride;

 private:
  Buffer values_;
};

// Transforms `count` tiles of `images` by M, from tile `first` on.
template <class M>
void expand(const Sizes& s, const float* images, Index first, Index count, const Planes& planes) {
  const Index channels = planes.channels;
  const std::vector<float> zeros(channels);
  for (Index row = 0; row < count; ++row) {
    const Tile<M::kColumns, const float> tile(s, first + row, images, zeros.data());
    float* const to = planes.at(row, 0);
    for (Index c = 0; c < channels; c += kLanes)
      transform<M>([&](int k) { return load(tile.pixels[k] + c); },
                   [&](int k, Vector value) { store(value, to + k * channels + c); });
  }
}

void collapse(const Sizes& s, const Planes& planes, Index first, Index count, float* images) {
  const Index channels = planes.channels;
  std::vector<float> unwanted(channels);
  for (Index row = 0; row < count; ++row) {
    const Tile<kTile, float> tile(s, first + row, images, unwanted.data());
    const float* const from = planes.at(row, 0);
    for (Index c = 0; c < channels; c += kLanes)
      transform<Transposed<A>>([&](int k) { return load(from + k * channels + c); },
                               [&](int k, Vector value) { store(value, tile.pixels[k] + c); });
  }
}

// The filters' planes are (plane, in, out), so that each product reads one run of memory.
Index filter_plane(const Sizes& s) { return s.in_channels * s.out_channels + kLanes; }

}  // namespace

// images and out have their channels last, and filters is (3, 3, in, out).
CAPSKIT_EXPORT int capskit_winograd_conv2d(const Sizes* sizes, const float* images,
                                           const float* filters, float* out) {
  const Sizes& s = *sizes;
  return status_of([&] {
    const Index pairs = s.in_channels * s.out_channels, size = filter_plane(s);
    const Buffer storage(kPlanes * size);
    float* const factors = storage.get();
    parallel_for(pairs / kLanes, s.work(kFilterWork), [&](Index begin, Index end) {
      for (Index at = begin * kLanes; at < end * kLanes; at += kLanes)
        transform<G>([&](int k) { return load(filters + k * pairs + at); },
                     [&](int k, Vector value) { store(value, factors + k * size + at); });
    });
    parallel_for(s.tiles(), s.work(s.tiles()), [&](Index begin, Index end) {
      const Planes inputs(kBlock, s.in_channels), sums(kBlock, s.out_channels);
      const auto rows = evenly_spaced(kBlock, inputs.stride);
      const auto columns = evenly_spaced(s.in_channels, 1);
      for (Index first = begin; first < end; first += kBlock) {
        const Index count = std::min(kBlock, end - first);
        expand<B>(s, images, first, count, inputs);
        for (int plane = 0; plane < kPlanes; ++plane) {
          float* const to = sums.at(0, plane);
          multiply_gathered(
              {inputs.at(0, plane), rows.data(), columns.data(), count, s.in_channels},
              factors + plane * size, s.out_channels, s.out_channels / kLanes,
              [to, stride = sums.stride](Index tile, Index channel, const auto& sum) {
                sum.store(to + tile * stride + channel);
              });
        }
        collapse(s, sums, first, count, out);
      }
    });
  });
}

// out is (3, 3, in, out). Here the products sum over tiles, which the threads divide.
CAPSKIT_EXPORT int capskit_winograd_filter_gradient(const Sizes* sizes, const float* images,
                                                    const float* upstream, float* out) {
  const Sizes& s = *sizes;
  return status_of([&] {
    constexpr Index kDepth = 2 * kBlock;
    const Index pairs = s.in_channels * s.out_channels, size = filter_plane(s);
    const Index shares = std::min(thread_count(), ceil_div(s.tiles(), kDepth));
    const Buffer storage(shares * kPlanes * size);
    float* const totals = storage.get();  // (share, plane, in, out)
    parallel_for(shares, s.work(s.tiles()), [&](Index first_share, Index last_share) {
      const Planes inputs(kDepth, s.in_channels), gradients(kDepth, s.out_channels);
      const auto rows = evenly_spaced(s.in_channels, 1);
      const auto columns = evenly_spaced(kDepth, inputs.stride);
      for (Index share = first_share; share < last_share; ++share) {
        const Index begin = share * s.tiles() / shares, end = (share + 1) * s.tiles() / shares;
        for (Index first = begin; first < end; first += kDepth) {
          const Index count = std::min(kDepth, end - first);
          expand<B>(s, images, first, count, inputs);
          expand<A>(s, upstream, first, count, gradients);
          for (int plane = 0; plane < kPlanes; ++plane) {
            float* const total = totals + (share * kPlanes + plane) * size;
            multiply_gathered(
                {inputs.at(0, plane), rows.data(), columns.data(), s.in_channels, count},
                gradients.at(0, plane), gradients.stride, s.out_channels / kLanes,
                [total, stride = s.out_channels, add = first > begin](Index input, Index channel,
                                                                      const auto& sum) {
                  float* const at = total + input * stride + channel;
                  (add ? sum + sum.load(at) : sum).store(at);
                });
          }
        }
      }
    });
    parallel_for(pairs / kLanes, s.work(kFilterWork), [&](Index begin, Index end) {
      for (Index at = begin * kLanes; at < end * kLanes; at += kLanes)
        transform<Transposed<G>>(
            [&](int k) {
              // Shares are added in a fixed order, so that one thread count gives the same bits.
              Vector sum{};
              for (Index share = 0; share < shares; ++share)
                sum += load(totals + (share * kPlanes + k) * size + at);
              return sum;
            },
            [&](int k, Vector value) { store(value, out + k * pairs + at); });
    });
  });
}

}  // namespace capskit
