// How a pose becomes votes, for a vector of parent types at once, and the gradients of that.
#pragma once

#include "cpu/simd.h"

namespace capskit {

// vote (4, 4) = pose (4, 4) * weight (4, 4). The sizes are constants, so that all unrolls.
struct MatrixTransform {
  static constexpr Index in_dim = 16, out_dim = 16, weights = 16;

  MatrixTransform(Index, Index) {}

  // Calls emit(entry, vote - centre) for every entry.
  template <class Emit>
  CAPSKIT_INLINE void vote(const float* pose, const Vector* weight, const Vector* centre,
                           Emit emit) const {
    // Two rows at a time, so that each weight that is loaded serves two products.
    CAPSKIT_UNROLL for (int top = 0; top < 16; top += 8) {
      Vector rows[8];
      CAPSKIT_UNROLL for (int k = 0; k < 8; ++k) rows[k] = -centre[top + k];
      CAPSKIT_UNROLL for (int y = 0; y < 4; ++y) {
        CAPSKIT_UNROLL for (int z = 0; z < 4; ++z) {
          const Vector factor = weight[4 * y + z];
          rows[z] += pose[top + y] * factor;
          rows[4 + z] += pose[top + 4 + y] * factor;
        }
      }
      CAPSKIT_UNROLL for (int k = 0; k < 8; ++k) emit(top + k, rows[k]);
    }
  }

  // Adds to both gradients. That of the pose is still to be summed across its lanes.
  CAPSKIT_INLINE void backward(const float* __restrict pose, const Vector* __restrict weight,
                               const Vector* __restrict vote_gradient,
                               Vector* __restrict pose_gradient,
                               Vector* __restrict weight_gradient) const {
    for (int y = 0; y < 4; ++y) {
      Vector row[4], row_gradient[4];
      CAPSKIT_UNROLL for (int z = 0; z < 4; ++z) {
        row[z] = weight[4 * y + z];
        row_gradient[z] = weight_gradient[4 * y + z];
      }
      CAPSKIT_UNROLL for (int x = 0; x < 4; ++x) {
        Vector sum = pose_gradient[4 * x + y];
        CAPSKIT_UNROLL for (int z = 0; z < 4; ++z) {
          sum += vote_gradient[4 * x + z] * row[z];
          row_gradient[z] += pose[4 * x + y] * vote_gradient[4 * x + z];
        }
        pose_gradient[4 * x + y] = sum;
      }
      CAPSKIT_UNROLL for (int z = 0; z < 4; ++z) weight_gradient[4 * y + z] = row_gradient[z];
    }
  }
};

// vote (out_dim) = weight (out_dim, in_dim) * pose (in_dim)
struct LinearTransform {
  Index in_dim, out_dim, weights;

  LinearTransform(Index in, Index out) : in_dim(in), out_dim(out), weights(in * out) {}

  template <class Emit>
  CAPSKIT_INLINE void vote(const float* pose, const Vector* weight, const Vector* centre,
                           Emit emit) const {
    for (Index e = 0; e < out_dim; ++e, weight += in_dim) {
      Vector sum = -centre[e];
      for (Index d = 0; d < in_dim; ++d) sum += pose[d] * weight[d];
      emit(e, sum);
    }
  }

  CAPSKIT_INLINE void backward(const float* pose, const Vector* weight, const Vector* vote_gradient,
                               Vector* pose_gradient, Vector* weight_gradient) const {
    for (Index d = 0; d < in_dim; ++d) {
      const float entry = pose[d];
      Vector sum = pose_gradient[d];
      for (Index e = 0; e < out_dim; ++e) {
        sum += vote_gradient[e] * weight[e * in_dim + d];
        weight_gradient[e * in_dim + d] += entry * vote_gradient[e];
      }
      pose_gradient[d] = sum;
    }
  }
};

// The same for the usual sizes of a pose, whose entries and gradients then stay in registers.
template <Index kIn>
struct UnrolledTransform {
  static constexpr Index in_dim = kIn;
  Index out_dim, weights;

  UnrolledTransform(Index, Index out) : out_dim(out), weights(kIn * out) {}

  template <class Emit>
  CAPSKIT_INLINE void vote(const float* pose, const Vector* weight, const Vector* centre,
                           Emit emit) const {
    const auto entries = Pack<kIn>::of([&](int d) { return pose[d] - Vector{}; });
    // Two entries at a time, so that `emit` knows at compile time which is the even one.
    for (Index first = 0; first < out_dim; first += 2) {
      CAPSKIT_UNROLL for (Index odd = 0; odd < 2; ++odd) {
        const Index e = (first & ~Index{1}) | odd;
        if (e == out_dim) break;
        Vector sum = -centre[e];
        CAPSKIT_UNROLL for (int d = 0; d < kIn; ++d) sum += entries.part[d] * weight[e * kIn + d];
        emit(e, sum);
      }
    }
  }

  CAPSKIT_INLINE void backward(const float* __restrict pose, const Vector* __restrict weight,
                               const Vector* __restrict vote_gradient,
                               Vector* __restrict pose_gradient,
                               Vector* __restrict weight_gradient) const {
    auto sums = Pack<kIn>::of([&](int d) { return pose_gradient[d]; });
    for (Index e = 0; e < out_dim; ++e, weight += kIn, weight_gradient += kIn) {
      CAPSKIT_UNROLL for (int d = 0; d < kIn; ++d) {
        sums.part[d] += vote_gradient[e] * weight[d];
        weight_gradient[d] += pose[d] * vote_gradient[e];
      }
    }
    CAPSKIT_UNROLL for (int d = 0; d < kIn; ++d) pose_gradient[d] = sums.part[d];
  }
};

}  // namespace capskit
