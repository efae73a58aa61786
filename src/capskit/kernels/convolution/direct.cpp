// Direct convolution of a few small images; reference.py is the definition.
//
// It is one product from gathered.h, so no patch is copied. Channels come last, and those of the
// result lie in the vector lanes.
#include <algorithm>

#include "convolution/gathered.h"
#include "cpu/runtime.h"

namespace capskit {
namespace {

// In the order that direct.py sends.
struct Axis {
  Index size, kernel, stride, padding, outputs;

  Index padded() const { return size + 2 * padding; }
};
struct Sizes {
  Index batch, in_channels, out_channels;
  Axis y, x;

  Index line() const { return x.padded() * in_channels; }  // of a padded image
};

std::vector<float> pad(const Sizes& s, const float* images) {
  std::vector<float> padded(s.batch * s.y.padded() * s.line());
  const Index length = s.x.size * s.in_channels, left = s.x.padding * s.in_channels;
  for (Index n = 0; n < s.batch; ++n)
    for (Index y = 0; y < s.y.size; ++y, images += length)
      std::copy_n(images, length, &padded[(n * s.y.padded() + s.y.padding + y) * s.line() + left]);
  return padded;
}

// Where each output pixel's patch begins.
std::vector<Index> patch_offsets(const Sizes& s) {
  std::vector<Index> offsets;
  for (Index n = 0; n < s.batch; ++n)
    for (Index y = 0; y < s.y.outputs; ++y)
      for (Index x = 0; x < s.x.outputs; ++x)
        offsets.push_back((n * s.y.padded() + y * s.y.stride) * s.line() +
                          x * s.x.stride * s.in_channels);
  return offsets;
}

// Where each weight of a filter meets a patch.
std::vector<Index> tap_offsets(const Sizes& s) {
  std::vector<Index> offsets;
  for (Index channel = 0; channel < s.in_channels; ++channel)
    for (Index y = 0; y < s.y.kernel; ++y)
      for (Index x = 0; x < s.x.kernel; ++x)
        offsets.push_back(y * s.line() + x * s.in_channels + channel);
  return offsets;
}

}  // namespace

// images and out have their channels last. weight is (out, in, h, w), and out fills whole vectors.
CAPSKIT_EXPORT int capskit_direct_conv2d(const Sizes* sizes, const float* images,
                                         const float* weight, float* out) {
  return status_of([&] {
    const std::vector<float> padded = pad(*sizes, images);
    const std::vector<Index> patches = patch_offsets(*sizes), taps = tap_offsets(*sizes);
    const Index depth = taps.size(), channels = sizes->out_channels;
    const Gathered left{padded.data(), patches.data(), taps.data(), Index(patches.size()), depth};
    // On one thread, since waking another would take as long as the work.
    const FlushDenormals flush;
    constexpr Index kPanel = 2 * kLanes;  // filters
    std::vector<Pack<2>> panel(depth);
    for (Index first = 0; first < channels; first += kPanel) {
      const Index count = std::min(kPanel, channels - first);
      transpose(weight + first * depth, depth, count, depth, panel[0].lanes(), kPanel);
      multiply_gathered(left, panel[0].lanes(), kPanel, count / kLanes,
                        [&](Index pixel, Index channel, const auto& sums) {
                          sums.store(out + pixel * channels + first + channel);
                        });
    }
  });
}

}  // namespace capskit
