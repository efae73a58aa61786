// All the iterations of the paper's routing, by the kernels of one step and of the squash in turn.
#include <algorithm>
#include <vector>

#include "cpu/runtime.h"

namespace capskit {

using Floats = const float*;
extern "C" {
int capskit_routing_step(Floats, Floats, const Index*, Floats, float*);
int capskit_routing_query_gradient(Floats, Floats, const Index*, Floats, Floats, float*, float*);
int capskit_routing_layer_gradients(Floats, Floats, const Index*, Floats, Index, Index, Index,
                                    float*, float*, float*);
int capskit_squash(const void*, Floats, float*, float*);
int capskit_squash_gradient(const void*, Floats, Floats, Floats, float*);
}

// sizes are as for one step. history is (iteration, 2, batch, parent, out_dim): a query and sums.
CAPSKIT_EXPORT int capskit_routing(const float* poses, const float* weight, const Index* sizes,
                                   Index iterations, float* history, float* parents,
                                   float* lengths) {
  const Index capsules[] = {sizes[0] * sizes[2], sizes[3]}, size = capsules[0] * capsules[1];
  return status_of([&] {
    std::fill_n(history, size, 0.f);
    for (Index t = 0; t < iterations; ++t) {
      float *const query = history + 2 * t * size, *const sums = query + size;
      for (Index k = 0; t > 0 && k < size; ++k) query[k] = query[k - 2 * size] + parents[k];
      require(capskit_routing_step(poses, weight, sizes, t ? query : nullptr, sums));
      require(capskit_squash(capsules, sums, parents, lengths));
    }
  });
}

// kept has `room` floats for each step but the first, or is null.
CAPSKIT_EXPORT int capskit_routing_gradients(const float* poses, const float* weight,
                                             const Index* sizes, Index iterations,
                                             const float* history, const float* of_parents,
                                             const float* of_lengths, float* kept, Index room,
                                             float* of_poses, float* of_weight) {
  const Index capsules[] = {sizes[0] * sizes[2], sizes[3]}, size = capsules[0] * capsules[1];
  return status_of([&] {
    // As the history, with the gradients of the sums in their place.
    std::vector<float> ledger(history, history + 2 * iterations * size);
    std::vector<float> of_query(size), of_output(size);
    for (Index t = iterations - 1; t >= 0; --t) {
      float *const query = &ledger[2 * t * size], *const of_sums = query + size;
      require(capskit_squash_gradient(capsules, history + (2 * t + 1) * size, of_parents,
                                      of_lengths, of_sums));
      if (t == 0) break;
      require(capskit_routing_query_gradient(poses, weight, sizes, query, of_sums,
                                             kept ? kept + (t - 1) * room : nullptr,
                                             of_query.data()));
      for (Index k = 0; k < size; ++k) of_output[k] += of_query[k];  // it is in every later query
      of_parents = of_output.data(), of_lengths = nullptr;
    }
    require(capskit_routing_layer_gradients(poses, weight, sizes, ledger.data(), iterations, true,
                                            true, kept, of_poses, of_weight));
  });
}

}  // namespace capskit
