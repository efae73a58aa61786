// A decoder's dense layers on one example; reference.py is the definition.
#include <algorithm>
#include <vector>

#include "cpu/runtime.h"

namespace capskit {
namespace {

// In the order that fused.py sends.
struct Dense {
  Index inputs, outputs;
  const float *weight, *bias;

  // Of all the inputs, only `count` from `first` on are given, and the others are zero.
  template <class Activate>
  void apply(const float* given, Index first, Index count, float* out, Activate activate) const {
    for (Index row = 0; row < outputs; row += kLanes) {
      const Index rows = std::min<Index>(kLanes, outputs - row);
      const float* starts[kLanes];  // spare lanes repeat the last row
      for (Index r = 0; r < kLanes; ++r)
        starts[r] = weight + (row + std::min(r, rows - 1)) * inputs + first;
      Vector sums[kLanes] = {};
      Index k = 0;
      for (; k + kLanes <= count; k += kLanes) {
        CAPSKIT_UNROLL for (int r = 0; r < kLanes; ++r)
          sums[r] += load(starts[r] + k) * load(given + k);
      }
      Vector totals = lane_sums(sums) + load_first(rows, bias + row);
      for (; k < count; ++k)
        for (Index r = 0; r < rows; ++r) totals[r] += starts[r][k] * given[k];
      store_first(rows, activate(totals), out + row);
    }
  }
};

CAPSKIT_INLINE Vector sigmoid(Vector x) {
  const Vector odds = exponential(select(x > 0, -x, x));
  return select(x != x, x, select(x > 0, 1 - Vector{}, odds) / (1 + odds));
}

}  // namespace

CAPSKIT_EXPORT int capskit_decode(const Dense* layers, Index depth, Index classes,
                                  const float* poses, const float* lengths, float* out) {
  return status_of([&] {
    const FlushDenormals flush;
    const Index dim = layers->inputs / classes;
    Index first = (std::max_element(lengths, lengths + classes) - lengths) * dim;
    std::vector<float> values(poses + first, poses + first + dim);
    for (const Dense* layer = layers; layer < layers + depth - 1; ++layer, first = 0) {
      std::vector<float> next(layer->outputs);
      layer->apply(values.data(), first, values.size(), next.data(),
                   [](Vector sums) { return at_least(0, sums); });
      values = std::move(next);
    }
    layers[depth - 1].apply(values.data(), first, values.size(), out,
                            [](Vector sums) { return sigmoid(sums); });
  });
}

}  // namespace capskit
