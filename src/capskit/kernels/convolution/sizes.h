// The sizes of a convolution.
#pragma once

#include "cpu/simd.h"

namespace capskit {

// In the order that direct.py sends.
struct WindowAxis {
  Index size, kernel, stride, padding, outputs;

  Index padded() const { return size + 2 * padding; }
};

struct ConvolutionSizes {
  Index batch, in_channels, out_channels;
  WindowAxis y, x;

  Index line() const { return x.padded() * in_channels; }  // of a padded image
  Index image() const { return y.size * x.size * in_channels; }
  Index pixels() const { return y.outputs * x.outputs; }
  Index taps() const { return in_channels * y.kernel * x.kernel; }
  Index work() const { return batch * pixels() * taps() * out_channels; }
};

}  // namespace capskit
