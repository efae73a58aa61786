// All the iterations of dynamic routing, for inference on one example; reference.route is
// the definition, but for its last squash.
//
// One example would fill only one lane of the kernel in cpu.cpp, so here the children lie in the
// lanes. Its votes are few, and are kept between iterations.
#include <algorithm>
#include <cmath>
#include <vector>

#include "cpu/runtime.h"

namespace capskit {
namespace {

// In the order that whole.py sends.
struct Sizes {
  Index children, parents, out_dim, in_dim, iterations;

  Index vote_size() const { return parents * out_dim; }
};

// votes is (parent, out_dim), for the children from `first` on. Spare lanes vote zero.
void vote(const Sizes& s, const float* poses, const float* weight, Index first, Vector* votes) {
  const Index count = std::min<Index>(kLanes, s.children - first), each = s.out_dim * s.in_dim;
  std::vector<Vector> pose(s.in_dim), matrix(each);
  transpose(poses + first * s.in_dim, s.in_dim, count, s.in_dim,
            reinterpret_cast<float*>(pose.data()), kLanes);
  for (Index j = 0; j < s.parents; ++j) {
    transpose(weight + (first * s.parents + j) * each, s.parents * each, count, each,
              reinterpret_cast<float*>(matrix.data()), kLanes);
    for (Index e = 0; e < s.out_dim; ++e) {
      Vector sum{};
      for (Index d = 0; d < s.in_dim; ++d) sum += matrix[e * s.in_dim + d] * pose[d];
      *votes++ = sum;
    }
  }
}

// sums += the votes, weighted by the softmax over parents of vote . query.
void pool(const Sizes& s, const Vector* votes, const float* query, Vector* odds, Vector* sums) {
  Vector top = -INFINITY - Vector{}, total{};
  for (Index j = 0; j < s.parents; ++j) {
    Vector logit{};
    for (Index k = j * s.out_dim; k < (j + 1) * s.out_dim; ++k) logit += votes[k] * query[k];
    top = select(logit > top, logit, top);
    odds[j] = logit;
  }
  for (Index j = 0; j < s.parents; ++j) total += odds[j] = exponential(odds[j] - top);
  for (Index j = 0; j < s.parents; ++j) {
    const Vector coupling = odds[j] / total;
    for (Index k = j * s.out_dim; k < (j + 1) * s.out_dim; ++k) sums[k] += coupling * votes[k];
  }
}

// query += the squashed pose.
void add_squashed(const float* pose, Index dim, float* query) {
  float energy = 0;
  for (Index e = 0; e < dim; ++e) energy += pose[e] * pose[e];
  const float factor = std::sqrt(energy) / (1 + energy);
  for (Index e = 0; e < dim; ++e) query[e] += factor * pose[e];
}

}  // namespace

// poses is (child, in_dim), weight (child, parent, out_dim, in_dim), and out (parent, out_dim).
CAPSKIT_EXPORT int capskit_routing_one_example(const Sizes* sizes, const float* poses,
                                               const float* weight, float* out) {
  const Sizes& s = *sizes;
  return status_of([&] {
    const FlushDenormals flush;
    const Index size = s.vote_size(), groups = ceil_div(s.children, kLanes);
    std::vector<Vector> votes(groups * size), odds(s.parents);
    for (Index g = 0; g < groups; ++g) vote(s, poses, weight, g * kLanes, &votes[g * size]);
    std::vector<float> query(size);
    for (Index iteration = 0; iteration < s.iterations; ++iteration) {
      std::vector<Vector> sums(size);
      for (Index g = 0; g < groups; ++g)
        pool(s, &votes[g * size], query.data(), odds.data(), sums.data());
      for (Index k = 0; k < size; ++k) out[k] = lane_sum(sums[k]);
      for (Index at = 0; at < size; at += s.out_dim) add_squashed(out + at, s.out_dim, &query[at]);
    }
  });
}

}  // namespace capskit
