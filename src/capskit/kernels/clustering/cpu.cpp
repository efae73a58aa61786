// A single step of clustering, for any routing that is made of such steps; see worker.h.
#include "clustering/worker.h"

namespace capskit::clustering {
namespace {

// Calls body with a Worker that is compiled for this layer's transform and score.
template <class Body>
void with_worker(const Layer& layer, Body body) {
  with_transform(layer.sizes, [&](auto transform) {
    using T = decltype(transform);
    if (layer.sizes.score == kDistance) body(Worker<T, kDistance>(layer));
    else if (layer.sizes.score == kDot) body(Worker<T, kDot>(layer));
    else if (layer.sizes.score == kCosine) body(Worker<T, kCosine>(layer));
    else body(Worker<T, kNone>(layer));
  });
}

}  // namespace

CAPSKIT_EXPORT int capskit_clustering_step(
    const Sizes* sizes, const Index* sources, const float* poses, const float* activation,
    const float* weight, const float* parents, const float* offsets, float* moments) {
  const Sizes& s = *sizes;
  return status_of([&] {
    const Layer layer(s, sources, poses, activation, weight, offsets);
    parallel_for(s.batch, s.work(), [&](Index begin, Index end) {
      Records given(s), totals(s);
      with_worker(layer, [&](auto worker) {
        for (Index n = begin; n < end; ++n) {
          worker.forward(n, given.read(parents, n), totals.data());
          totals.write(moments, n);
        }
      });
    });
  });
}

CAPSKIT_EXPORT int capskit_clustering_gradients(
    const Sizes* sizes, const Index* sources, const float* poses, const float* activation,
    const float* weight, const float* parents, const float* offsets, const float* upstream,
    float* of_poses, float* of_activation, float* of_weight, float* of_parents) {
  const Sizes& s = *sizes;
  return status_of([&] {
    const Layer layer(s, sources, poses, activation, weight, offsets);
    const auto differentiate = [&](Index begin, Index end, const Gradients& out) {
      Records given(s), of_totals(s), found(s);
      with_worker(layer, [&](auto worker) {
        for (Index n = begin; n < end; ++n) {
          worker.backward(n, given.read(parents, n), of_totals.read(upstream, n), found.data(), out);
          found.write(of_parents, n);
        }
      });
    };
    differentiate_in_shares(layer, of_poses, of_activation, of_weight, differentiate);
  });
}

}  // namespace capskit::clustering
