// Batch norm, perhaps followed by ReLU, and the gradients of that; reference.py is the definition.
//
// Features are (pixel, channel). Each direction takes one pass to sum and one to write, and the
// backward pass works out again which outputs were positive.
#include <algorithm>
#include <cmath>
#include <vector>

#include "cpu/runtime.h"

namespace capskit {
namespace {

constexpr Index kBlock = 64;  // pixels that are summed in float32; the blocks add up in float64

// In the order that fused.py sends.
struct Layer {
  Index pixels, channels, rectified;

  Index work() const { return 8 * pixels * channels; }  // as if it were multiplications
};

// Calls body(read, write) for each vector of channels; the last may be partly filled.
template <class Body>
CAPSKIT_INLINE void for_each_vector(Index channels, Body body) {
  Index c = 0;
  for (; c + kLanes <= channels; c += kLanes)
    body([c](const float* row) { return load(row + c); },
         [c](Vector values, float* row) { store(values, row + c); });
  if (const Index rest = channels - c)
    body([=](const float* row) { return load_first(rest, row + c); },
         [=](Vector values, float* row) { store_first(rest, values, row + c); });
}

// Calls body(share, first, end) for blocks of pixels, as offsets. Each share has one thread.
template <class Body>
void for_each_block(const Layer& layer, Index shares, Body body) {
  const auto run = [&](Index first_share, Index last_share) {
    for (Index share = first_share; share < last_share; ++share) {
      const Index end = (share + 1) * layer.pixels / shares;
      for (Index first = share * layer.pixels / shares; first < end; first += kBlock)
        body(share, first * layer.channels, std::min(first + kBlock, end) * layer.channels);
    }
  };
  parallel_for(shares, layer.work(), run);
}

Index shares_of(const Layer& layer) {
  return std::min(ceil_div(layer.pixels, kBlock), thread_count());
}

// (2, channel): the totals over all pixels of the two terms that add(read, offset, sums) adds.
template <class Add>
std::vector<double> two_totals(const Layer& layer, Add add) {
  const Index shares = shares_of(layer), size = 2 * layer.channels;
  std::vector<std::vector<double>> totals(shares, std::vector<double>(size));
  std::vector<std::vector<float>> block(shares, std::vector<float>(size));
  for_each_block(layer, shares, [&](Index share, Index first, Index end) {
    for_each_vector(layer.channels, [&](auto read, auto write) {
      Vector sums[2] = {};
      for (Index at = first; at < end; at += layer.channels) add(read, at, sums);
      write(sums[0], block[share].data());
      write(sums[1], block[share].data() + layer.channels);
    });
    for (Index k = 0; k < size; ++k) totals[share][k] += block[share][k];
  });
  // Shares are added in a fixed order, so that one thread count always gives the same bits.
  for (Index share = 1; share < shares; ++share)
    for (Index k = 0; k < size; ++k) totals[0][k] += totals[share][k];
  return totals[0];
}

// out = value(read, offset) at every pixel.
template <class Value>
void write_all(const Layer& layer, float* out, Value value) {
  for_each_block(layer, shares_of(layer), [&](Index, Index first, Index end) {
    for (Index at = first; at < end; at += layer.channels)
      for_each_vector(layer.channels,
                      [&](auto read, auto write) { write(value(read, at), out + at); });
  });
}

// What batch norm does to each channel.
struct Norm {
  Norm(const Layer& layer, const float* mean, const float* variance, const float* weight,
       const float* bias, float eps)
      : mean(mean), bias(bias), rectified(Integers{} - int(layer.rectified)),
        inverse_std(layer.channels), scale(layer.channels) {
    for (Index c = 0; c < layer.channels; ++c) {
      inverse_std[c] = 1 / std::sqrt(variance[c] + eps);
      scale[c] = weight[c] * inverse_std[c];
    }
  }

  template <class Read>
  CAPSKIT_INLINE Vector of(Read read, const float* features) const {
    return (read(features) - read(mean)) * read(scale.get()) + read(bias);
  }

  CAPSKIT_INLINE Integers blocks(Vector value) const { return (value <= 0) & rectified; }

  const float *mean, *bias;
  Integers rectified;
  Buffer inverse_std, scale;
};

}  // namespace

// Also moves the running statistics towards these, by the share `momentum`.
CAPSKIT_EXPORT int capskit_channel_moments(const Layer* layer, const float* features, float* mean,
                                           float* variance, float momentum, float* running_mean,
                                           float* running_variance) {
  return status_of([&] {
    // About a pixel in the middle, so that a large mean does not cancel the variance.
    const float* const centre = features + layer->pixels / 2 * layer->channels;
    const auto totals = two_totals(*layer, [&](auto read, Index at, Vector* sums) {
      const Vector deviation = read(features + at) - read(centre);
      sums[0] += deviation;
      sums[1] += deviation * deviation;
    });
    for (Index c = 0; c < layer->channels; ++c) {
      const double offset = totals[c] / layer->pixels;
      mean[c] = centre[c] + offset;
      variance[c] = std::max(totals[layer->channels + c] / layer->pixels - offset * offset, 0.0);
      const float unbiased = variance[c] * (double(layer->pixels) / (layer->pixels - 1));
      running_mean[c] += momentum * (mean[c] - running_mean[c]);
      running_variance[c] += momentum * (unbiased - running_variance[c]);
    }
  });
}

CAPSKIT_EXPORT int capskit_normalise(const Layer* layer, const float* features, const float* mean,
                                     const float* variance, const float* weight, const float* bias,
                                     float eps, float* out) {
  return status_of([&] {
    const Norm norm(*layer, mean, variance, weight, bias, eps);
    write_all(*layer, out, [&](auto read, Index at) {
      const Vector value = norm.of(read, features + at);
      return select(norm.blocks(value), Vector{}, value);  // NaN stays NaN
    });
  });
}

// mean and variance are those of these features, and so pass gradients too.
CAPSKIT_EXPORT int capskit_normalise_gradients(const Layer* layer, const float* features,
                                               const float* mean, const float* variance,
                                               const float* weight, const float* bias, float eps,
                                               const float* upstream, float* of_features,
                                               float* of_weight, float* of_bias) {
  return status_of([&] {
    const Norm norm(*layer, mean, variance, weight, bias, eps);
    const auto passed = [&](auto read, Index at) {
      return select(norm.blocks(norm.of(read, features + at)), Vector{}, read(upstream + at));
    };
    const auto standard = [&](auto read, Index at) {
      return (read(features + at) - read(mean)) * read(norm.inverse_std.get());
    };
    const auto totals = two_totals(*layer, [&](auto read, Index at, Vector* sums) {
      const Vector gradient = passed(read, at);
      sums[0] += gradient;
      sums[1] += gradient * standard(read, at);
    });
    std::copy_n(totals.begin(), layer->channels, of_bias);
    std::copy_n(totals.begin() + layer->channels, layer->channels, of_weight);
    const float each = 1.f / layer->pixels;
    write_all(*layer, of_features, [&](auto read, Index at) {
      const Vector shared = each * (read(of_bias) + standard(read, at) * read(of_weight));
      return (passed(read, at) - shared) * read(norm.scale.get());
    });
  });
}

}  // namespace capskit
