// The standard squash and the lengths that it leaves; reference.py is the definition.
//
// A capsule of length n is multiplied by n / (1 + n^2), and so gets the length n^2 / (1 + n^2).
#include <algorithm>
#include <cmath>

#include "cpu/runtime.h"

namespace capskit {
namespace {

constexpr float kLeastLength = 1e-12f;  // as in core/squash.py
constexpr Index kWork = 64;  // a value takes as long as so many multiplications in a product

// In the order that fused.py sends.
struct Sizes {
  Index count, dim;
};

float dot(const float* a, const float* b, Index dim) {
  Vector sums{};
  Index k = 0;
  for (; k + kLanes <= dim; k += kLanes) sums += load(a + k) * load(b + k);
  float sum = k ? lane_sum(sums) : 0;
  for (; k < dim; ++k) sum += a[k] * b[k];
  return sum;
}

float length_of(const float* pose, Index dim) {
  return std::max(std::sqrt(dot(pose, pose, dim)), kLeastLength);
}

// Calls body(capsule, its offset) for all of them.
template <class Body>
int for_each_capsule(const Sizes& s, Body body) {
  const auto run = [&](Index begin, Index end) {
    for (Index capsule = begin; capsule < end; ++capsule) body(capsule, capsule * s.dim);
  };
  return status_of([&] { parallel_for(s.count, kWork * s.count * s.dim, run); });
}

}  // namespace

CAPSKIT_EXPORT int capskit_squash(const Sizes* sizes, const float* poses, float* squashed,
                                  float* lengths) {
  return for_each_capsule(*sizes, [=, dim = sizes->dim](Index capsule, Index at) {
    const float n = length_of(poses + at, dim), factor = n / (1 + n * n);
    for (Index k = at; k < at + dim; ++k) squashed[k] = factor * poses[k];
    lengths[capsule] = std::max(factor * n, kLeastLength);
  });
}

// of_lengths may be null.
CAPSKIT_EXPORT int capskit_squash_gradient(const Sizes* sizes, const float* poses,
                                           const float* of_squashed, const float* of_lengths,
                                           float* of_poses) {
  return for_each_capsule(*sizes, [=, dim = sizes->dim](Index capsule, Index at) {
    const float n = length_of(poses + at, dim), inverse = 1 / (1 + n * n);
    const float along = dot(poses + at, of_squashed + at, dim) / n;
    const float of_length = of_lengths ? of_lengths[capsule] : 0;
    // What reaches the pose through its length lies along the pose.
    const float radial = (along * ((1 - n * n) * inverse) + 2 * of_length * inverse) * inverse;
    for (Index k = at; k < at + dim; ++k)
      of_poses[k] = n * inverse * of_squashed[k] + radial * poses[k];
  });
}

}  // namespace capskit
