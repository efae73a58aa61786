// Direct convolution with small filters, and its gradients; reference.py is the definition.
//
// Each is a product from gathered.h, so no patch is copied. Channels come last, and lie in the
// vector lanes. A few images at a time are padded, and used while they are in the cache.
#include <algorithm>
#include <cmath>

#include "convolution/gathered.h"
#include "convolution/sizes.h"
#include "cpu/runtime.h"

namespace capskit {
namespace {

using Sizes = ConvolutionSizes;

constexpr Index kGroupPixels = 96;  // of the result, that a group of images should have
constexpr Index kPanel = kWidestProduct * kLanes;  // filters that are applied together

// Room for some padded images, with the tables that find their patches.
struct Group {
  explicit Group(const Sizes& s)
      : s(s),
        capacity(std::min(s.batch, ceil_div(kGroupPixels, s.pixels()))),
        padded(capacity * s.y.padded() * s.line()) {
    clear();
    patches.reserve(capacity * s.pixels());
    taps.reserve(s.taps());
    for (Index n = 0; n < capacity; ++n)
      for (Index y = 0; y < s.y.outputs; ++y)
        for (Index x = 0; x < s.x.outputs; ++x)
          patches.push_back((n * s.y.padded() + y * s.y.stride) * s.line() +
                            x * s.x.stride * s.in_channels);
    for (Index channel = 0; channel < s.in_channels; ++channel)
      for (Index y = 0; y < s.y.kernel; ++y)
        for (Index x = 0; x < s.x.kernel; ++x)
          taps.push_back(y * s.line() + x * s.in_channels + channel);
  }

  // Calls visit(first image, count) for the groups that cover [begin, end).
  template <class Visit>
  void cover(Index begin, Index end, Visit visit) const {
    for (; begin < end; begin += capacity) visit(begin, std::min(capacity, end - begin));
  }
  void clear() { std::fill_n(padded.get(), capacity * s.y.padded() * s.line(), 0.f); }
  void read(const float* images, Index count) {
    const Index length = s.x.size * s.in_channels;
    for (Index row = 0; row < count * s.y.size; ++row)
      std::copy_n(images + row * length, length, inner_row(row));
  }
  void write(float* images, Index count) {
    const Index length = s.x.size * s.in_channels;
    for (Index row = 0; row < count * s.y.size; ++row)
      std::copy_n(inner_row(row), length, images + row * length);
  }
  float* inner_row(Index row) {
    const Index y = row / s.y.size * s.y.padded() + s.y.padding + row % s.y.size;
    return &padded[y * s.line() + s.x.padding * s.in_channels];
  }

  const Sizes& s;
  const Index capacity;
  Buffer padded;
  std::vector<Index> patches;  // where each output pixel's patch begins
  std::vector<Index> taps;     // where each weight of a filter meets a patch
};

// Calls emit(pixel, first channel, sums) for the images in [begin, end), and one panel of filters.
// Filters of zeros fill the last vector.
template <class Emit>
void apply_panel(Group& group, const float* images, const float* weight, Index begin, Index end,
                 Index first, Emit emit) {
  const Sizes& s = group.s;
  const Index depth = s.taps(), filters = std::min(kPanel, s.out_channels - first);
  const Index vectors = ceil_div(filters, kLanes), width = vectors * kLanes;
  const Buffer storage(depth * width);
  float* const panel = storage.get();
  if (filters < width) std::fill_n(panel, depth * width, 0.f);
  transpose(weight + first * depth, depth, filters, depth, panel, width);
  group.cover(begin, end, [&](Index image, Index count) {
    group.read(images + image * s.image(), count);
    multiply_gathered(
        {group.padded.get(), group.patches.data(), group.taps.data(), count * s.pixels(), depth},
        panel, width, vectors,
        [emit, start = image * s.pixels(), first](Index pixel, Index channel, const auto& sums) {
          emit(start + pixel, first + channel, sums);
        });
  });
}

// A convolution, batch norm with fixed statistics, and perhaps a ReLU; as blocks.py sends it.
struct Block {
  Sizes sizes;
  const float *weight, *mean, *variance, *gain, *bias;
  float eps, lowest;

  void apply(const float* images, float* out) const {
    const Index channels = sizes.out_channels, room = ceil_div(channels, kLanes) * kLanes;
    std::vector<float> norm(3 * room);
    for (Index c = 0; c < channels; ++c) {
      norm[c] = mean[c];
      norm[room + c] = gain[c] / std::sqrt(variance[c] + eps);
      norm[2 * room + c] = bias[c];
    }
    const auto finish = [=, norm = norm.data(), lowest = lowest](Index pixel, Index c, auto sums) {
      for (const Vector& sum : sums.part) {
        const Vector scaled = (sum - load(norm + c)) * load(norm + room + c);
        const Vector value = at_least(lowest, scaled + load(norm + 2 * room + c));
        if (c + kLanes <= channels) store(value, out + pixel * channels + c);
        else store_first(channels - c, value, out + pixel * channels + c);
        c += kLanes;
      }
    };
    Group group(sizes);
    for (Index first = 0; first < channels; first += kPanel)
      apply_panel(group, images, weight, 0, sizes.batch, first, finish);
  }
};

}  // namespace

// images and out have their channels last. weight is (out, in, h, w), and out fills whole vectors.
// bias may be null.
CAPSKIT_EXPORT int capskit_direct_conv2d(const Sizes* sizes, const float* images,
                                         const float* weight, const float* bias, float* out) {
  const Sizes& s = *sizes;
  return status_of([&] {
    // The threads divide the images or, where those are too few, the panels.
    const Index channels = s.out_channels, panels = ceil_div(channels, kPanel);
    const Index shares = std::min(s.batch, thread_count());
    parallel_for(shares * panels, s.work(), [&](Index begin, Index end) {
      Group group(s);
      for (Index task = begin; task < end; ++task) {
        const Index share = task / panels;
        apply_panel(group, images, weight, share * s.batch / shares, (share + 1) * s.batch / shares,
                    task % panels * kPanel, [=](Index pixel, Index channel, const auto& sums) {
                      const auto found = bias ? sums + sums.load(bias + channel) : sums;
                      found.store(out + pixel * channels + channel);
                    });
      }
    });
  });
}

// Blocks in a row, which are so little work that they stay on this thread.
CAPSKIT_EXPORT int capskit_conv_blocks(const Block* blocks, Index count, const float* images,
                                       float* out) {
  return status_of([&] {
    const FlushDenormals flush;
    Buffer given, found;
    for (const Block* block = blocks; block < blocks + count - 1; ++block) {
      const Sizes& s = block->sizes;
      found = Buffer(s.batch * s.pixels() * s.out_channels);
      block->apply(images, found.get());
      std::swap(given, found);
      images = given.get();
    }
    blocks[count - 1].apply(images, out);
  });
}

// filters is (out, h, w, in), and here `in` must fill whole vectors too.
CAPSKIT_EXPORT int capskit_direct_image_gradient(const Sizes* sizes, const float* upstream,
                                                 const float* filters, float* out) {
  const Sizes& s = *sizes;
  return status_of([&] {
    parallel_for(s.batch, s.work(), [&](Index begin, Index end) {
      Group group(s);
      const auto rows = evenly_spaced(group.patches.size(), s.out_channels);
      const auto columns = evenly_spaced(s.out_channels, 1);
      const Index run = s.x.kernel * s.in_channels;  // a row of a patch is one run of memory
      group.cover(begin, end, [&](Index image, Index count) {
        group.clear();
        const Gathered left{upstream + image * s.pixels() * s.out_channels, rows.data(),
                            columns.data(), count * s.pixels(), s.out_channels};
        for (Index y = 0; y < s.y.kernel; ++y)
          multiply_gathered(left, filters + y * run, s.taps(), run / kLanes,
                            [line = &group.padded[y * s.line()], patches = group.patches.data()](
                                Index pixel, Index entry, const auto& sums) {
                              float* const at = line + patches[pixel] + entry;
                              (sums + sums.load(at)).store(at);
                            });
        group.write(out + image * s.image(), count);
      });
    });
  });
}

// out is (h, w, in, out). The products sum over pixels, so each thread has totals of its own.
CAPSKIT_EXPORT int capskit_direct_filter_gradient(const Sizes* sizes, const float* images,
                                                  const float* upstream, float* out) {
  const Sizes& s = *sizes;
  return status_of([&] {
    const Index shares = std::min(thread_count(), s.batch), channels = s.out_channels;
    const Index size = s.taps() * channels;
    const Buffer totals(shares * size);  // (share, tap, out)
    parallel_for(shares, s.work(), [&](Index first_share, Index last_share) {
      Group group(s);
      std::sort(group.taps.begin(), group.taps.end());  // as in memory: by y, x and channel
      for (Index share = first_share; share < last_share; ++share) {
        const Index begin = share * s.batch / shares, end = (share + 1) * s.batch / shares;
        std::fill_n(&totals[share * size], size, 0.f);
        group.cover(begin, end, [&](Index image, Index count) {
          group.read(images + image * s.image(), count);
          multiply_gathered({group.padded.get(), group.taps.data(), group.patches.data(),
                             s.taps(), count * s.pixels()},
                            upstream + image * s.pixels() * channels, channels, channels / kLanes,
                            [total = &totals[share * size], channels](Index tap, Index channel,
                                                                      const auto& sums) {
                              float* const at = total + tap * channels + channel;
                              (sums + sums.load(at)).store(at);
                            });
        });
      }
    });
    // Shares are added in a fixed order, so that one thread count always gives the same bits.
    std::copy_n(totals.get(), size, out);
    for (Index share = 1; share < shares; ++share)
      for (Index k = 0; k < size; ++k) out[k] += totals[share * size + k];
  });
}

}  // namespace capskit
