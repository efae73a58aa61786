// Training through convolutions with batch norm, by the other kernels in turn; see stem.py.
#include <algorithm>

#include "convolution/sizes.h"
#include "cpu/runtime.h"

namespace capskit {

using Floats = const float*;
extern "C" {
int capskit_direct_conv2d(const ConvolutionSizes*, Floats, Floats, Floats, float*);
int capskit_direct_image_gradient(const ConvolutionSizes*, Floats, Floats, float*);
int capskit_direct_filter_gradient(const ConvolutionSizes*, Floats, Floats, float*);
int capskit_winograd_conv2d(const void*, Floats, Floats, float*);
int capskit_winograd_filter_gradient(const void*, Floats, Floats, float*);
int capskit_channel_moments(const void*, Floats, float*, float*, float, float*, float*);
int capskit_normalise(const void*, Floats, Floats, Floats, Floats, Floats, float, float*);
int capskit_normalise_gradients(const void*, Floats, Floats, Floats, Floats, Floats, float, Floats,
                                float*, float*, float*);
}

namespace {

// In the order that stem.py sends.
struct Block {
  ConvolutionSizes s;
  Index winograd, rectified;
  float eps, momentum;
  const float *weight, *gain, *bias;
  float *running_mean, *running_variance;

  Index values() const { return s.batch * s.pixels() * s.out_channels; }
  Index window() const { return s.y.kernel * s.x.kernel; }
  Buffer room_for_filters() const { return Buffer(s.taps() * s.out_channels); }

  // `kept` gets the mean, the variance, and then what the convolution gave.
  void forward(const float* images, float* kept, float* out) const {
    float *const variance = kept + s.out_channels, *const raw = variance + s.out_channels;
    if (winograd) {
      const Index sizes[] = {s.batch, s.in_channels, s.out_channels, s.y.size, s.x.size, s.y.padding};
      const Buffer filters = room_for_filters();
      swap_rows(transposed_weight().get(), s.in_channels, window(), filters.get());
      require(capskit_winograd_conv2d(sizes, images, filters.get(), raw));
    } else {
      require(capskit_direct_conv2d(&s, images, weight, nullptr, raw));
    }
    const Index layer[] = {s.batch * s.pixels(), s.out_channels, rectified};
    require(capskit_channel_moments(layer, raw, kept, variance, momentum, running_mean,
                                    running_variance));
    require(capskit_normalise(layer, raw, kept, variance, gain, bias, eps, out));
  }

  // of_learned has room for the gradients of the weight, the gain and the bias.
  void backward(const float* images, const float* kept, const float* upstream,
                float* const* of_learned, float* of_images) const {
    const Index channels = s.out_channels, layer[] = {s.batch * s.pixels(), channels, rectified};
    const Buffer of_raw(values());
    require(capskit_normalise_gradients(layer, kept + 2 * channels, kept, kept + channels, gain,
                                        bias, eps, upstream, of_raw.get(), of_learned[1],
                                        of_learned[2]));
    const Buffer by_tap = room_for_filters(), by_input = room_for_filters();
    const Index sizes[] = {s.batch, s.in_channels, channels, s.y.size, s.x.size, s.y.padding};
    require(winograd ? capskit_winograd_filter_gradient(sizes, images, of_raw.get(), by_tap.get())
                     : capskit_direct_filter_gradient(&s, images, of_raw.get(), by_tap.get()));
    swap_rows(by_tap.get(), window(), s.in_channels, by_input.get());
    transpose(by_input.get(), channels, s.taps(), channels, of_learned[0], s.taps());
    if (of_images) differentiate_images(of_raw.get(), of_images);
  }

  // Winograd's kernel wants (tap, out, in), turned by half a circle, and the other (out, tap, in).
  void differentiate_images(const float* of_raw, float* of_images) const {
    const Index inputs = s.in_channels, outputs = s.out_channels;
    const Buffer by_input = transposed_weight(), filters = room_for_filters();
    for (Index tap = 0; tap < window(); ++tap)
      transpose(&by_input[tap * outputs], window() * outputs, inputs, outputs,
                &filters[winograd ? (window() - 1 - tap) * outputs * inputs : tap * inputs],
                winograd ? inputs : s.taps());
    const Index sizes[] = {s.batch, outputs, inputs, s.y.outputs, s.x.outputs, 2 - s.y.padding};
    require(winograd ? capskit_winograd_conv2d(sizes, of_raw, filters.get(), of_images)
                     : capskit_direct_image_gradient(&s, of_raw, filters.get(), of_images));
  }

  Buffer transposed_weight() const {  // (in, tap, out)
    Buffer found = room_for_filters();
    transpose(weight, s.taps(), s.out_channels, s.taps(), found.get(), s.out_channels);
    return found;
  }

  // (first, second, out) to (second, first, out)
  void swap_rows(const float* from, Index first, Index second, float* to) const {
    for (Index a = 0; a < first; ++a)
      for (Index b = 0; b < second; ++b, from += s.out_channels)
        std::copy_n(from, s.out_channels, to + (b * first + a) * s.out_channels);
  }
};

}  // namespace

// `kept` gets what each block keeps and, between two blocks, the output of the first.
CAPSKIT_EXPORT int capskit_stem(const Block* blocks, Index count, const float* images, float* kept,
                                float* out) {
  return status_of([&] {
    for (const Block* block = blocks; block < blocks + count - 1; ++block) {
      float* const next = kept + 2 * block->s.out_channels + block->values();
      block->forward(images, kept, next);
      images = next, kept = next + block->values();
    }
    blocks[count - 1].forward(images, kept, out);
  });
}

// of_learned has three pointers for each block. of_images may be null.
CAPSKIT_EXPORT int capskit_stem_gradients(const Block* blocks, Index count, const float* images,
                                          const float* kept, const float* upstream,
                                          float* const* of_learned, float* of_images) {
  return status_of([&] {
    for (Index k = 0; k < count - 1; ++k) kept += 2 * (blocks[k].s.out_channels + blocks[k].values());
    Buffer from_above;
    for (Index k = count - 1; k > 0; --k) {
      const Block& below = blocks[k - 1];
      Buffer found(below.values());
      blocks[k].backward(kept - below.values(), kept, upstream, of_learned + 3 * k, found.get());
      from_above = std::move(found);
      upstream = from_above.get(), kept -= 2 * (below.s.out_channels + below.values());
    }
    blocks->backward(images, kept, upstream, of_learned, of_images);
  });
}

}  // namespace capskit
