// One step of clustering votes, and its gradients; reference.py is the definition.
//
// The loop runs over children, not parents, so that a child's softmax spans every window that it
// lies in. Parent types lie in the vector lanes. A "target" is one vector of the parents that see
// a child. Votes exist for a few children at a time. Threads divide the examples among them.
#pragma once

#include <algorithm>
#include <cfloat>
#include <vector>

#include "clustering/transforms.h"
#include "clustering/wiring.h"
#include "cpu/runtime.h"

namespace capskit::clustering {

enum Score : Index { kNone, kDistance, kDot, kCosine, kUniform };  // the last has no bias either
constexpr float kLeastSquare = 1e-8f;  // of the length of a vote, in a cosine

// In the order that fused.py sends.
struct Sizes {
  Index batch, positions, types, in_dim, slots, parents, out_dim;
  Index parent_positions, window_slots;
  Index matrix, score, leak, through_couplings;

  Index groups() const { return ceil_div(parents, kLanes); }
  Index record() const { return 1 + 2 * out_dim; }  // the numbers of one parent
  Index example_vectors() const { return parent_positions * groups() * record(); }
  Index weights_per_pair() const { return matrix ? 16 : in_dim * out_dim; }
  Index work() const {  // in multiplications, of one step
    return batch * parent_positions * window_slots * types * parents * out_dim * 8;
  }
};

using Vectors = std::vector<Vector>;

// (count, parent, size) floats to (count, group, size) vectors; spare lanes stay as they are.
inline void to_lanes(const Sizes& sizes, const float* values, Index count, Index size,
                     Vector* vectors) {
  for (Index n = 0; n < count; ++n)
    for (Index j = 0; j < sizes.parents; j += kLanes, vectors += size)
      transpose(values + (n * sizes.parents + j) * size, size,
                std::min<Index>(kLanes, sizes.parents - j), size,
                reinterpret_cast<float*>(vectors), kLanes);
}

inline void from_lanes(const Sizes& sizes, const Vector* vectors, Index count, Index size,
                       float* values) {
  for (Index n = 0; n < count; ++n)
    for (Index j = 0; j < sizes.parents; j += kLanes, vectors += size)
      transpose(reinterpret_cast<const float*>(vectors), kLanes, size,
                std::min<Index>(kLanes, sizes.parents - j),
                values + (n * sizes.parents + j) * size, size);
}

// `size` numbers for each parent of one example, as (parent position, group, size) vectors.
class Records {
 public:
  explicit Records(const Sizes& sizes) : Records(sizes, sizes.record()) {}
  Records(const Sizes& sizes, Index size)
      : sizes_(sizes), size_(size), vectors_(sizes.parent_positions * sizes.groups() * size) {}

  Vector* data() { return vectors_.data(); }
  Vector* operator[](Index row) { return &vectors_[row * size_]; }
  // From and to floats (example, parent position, parent, size).
  Vector* read(const float* values, Index example) {
    to_lanes(sizes_, values + start_of(example), sizes_.parent_positions, size_, data());
    return data();
  }
  void write(float* values, Index example) {
    from_lanes(sizes_, data(), sizes_.parent_positions, size_, values + start_of(example));
  }

 private:
  Index start_of(Index example) const {
    return example * sizes_.parent_positions * sizes_.parents * size_;
  }

  const Sizes& sizes_;
  const Index size_;
  Vectors vectors_;
};

// What all threads read. The weight has its parents in lanes.
struct Layer {
  Layer(const Sizes& sizes, const Index* sources, const float* poses, const float* activation,
        const float* dense_weight, const float* offsets)
      : sizes(sizes), sources(sources), poses(poses), activation(activation), offsets(offsets),
        wiring(sources, sizes.parent_positions, sizes.window_slots, sizes.positions),
        weight(sizes.slots * sizes.types * sizes.groups() * sizes.weights_per_pair()) {
    to_lanes(sizes, dense_weight, sizes.slots * sizes.types, sizes.weights_per_pair(),
             weight.data());
  }

  const Sizes sizes;
  const Index* const sources;
  const float *const poses, *const activation, *const offsets;
  const Wiring wiring;
  Vectors weight;
};

// A backward pass adds to these. The first two are for the whole batch.
struct Gradients {
  float *poses, *activation;
  Vector* weight;
};

// A step by distances, whose gradients for the children are formed later, with those of other steps.
struct Deferred {
  const Vector *parents, *of_totals;
  Vector* factors;  // the weight of each vote and the gradient of its logit, in the order of visits
};

// One thread's work on one example at a time. Parents, their totals and the gradients of those are
// (parent position, group, record).
template <class Transform, Score kScore>
class Worker {
 public:
  explicit Worker(const Layer& layer)
      : sizes_(layer.sizes), layer_(layer), transform_(sizes_.in_dim, sizes_.out_dim),
        weight_(layer.weight.data()), no_offset_(sizes_.out_dim) {}

  void forward(Index example, const Vector* parents, Vector* totals) {
    parents_ = parents, totals_ = totals, upstream_ = parents;
    for_each_block(example, [&] {
      assign<false>();
      for (Index target = 0; target < targets(); ++target) {
        Vector weights[kBlock];
        weigh(target, weights);
        add_moments(target, weights);
      }
    });
  }

  void backward(Index example, const Vector* parents, const Vector* of_totals, Vector* of_parents,
                const Gradients& out) {
    parents_ = parents, totals_ = of_parents, upstream_ = of_totals;
    pass_to_children(example, out, [&](Index target) { differentiate_votes(target); });
  }

  // The first half of a backward pass. `moments` get the totals as `forward` sums them, but with
  // the gradients of the logits for weights. The parents' gradients follow from those.
  void defer(Index example, Deferred step, Vector* moments, const Gradients& out) {
    parents_ = step.parents, totals_ = moments, upstream_ = step.of_totals;
    for_each_block(example, [&] {
      assign<true>();
      for (Index c = 0; c < count_; ++c) out.activation[child_ + c] += differentiate_softmax(c);
      for (Index target = 0; target < targets(); ++target, step.factors += 2 * count_) {
        const Vector* const of_logits = &share_gradients_[target * kBlock];
        weigh(target, step.factors);
        for (Index c = 0; c < count_; ++c) step.factors[count_ + c] = of_logits[c];
        add_moments(target, of_logits);
      }
    });
  }

  // The backward pass of a uniform step, which also finishes those that were deferred.
  void finish(Index example, const Vector* parents, const Vector* of_totals,
              std::vector<Deferred> steps, const Gradients& out) {
    parents_ = parents, totals_ = nullptr, upstream_ = of_totals;
    pass_to_children(example, out, [&](Index target) {
      in_blocks<kBlock>(0, count_, [&](auto size, Index first) {
        differentiate_all_steps<decltype(size)::value>(target, first, steps);
      });
      for (Deferred& step : steps) step.factors += 2 * count_;
    });
  }

 private:
  // differentiate(target) replaces the block's deviations by their gradients.
  template <class Differentiate>
  void pass_to_children(Index example, const Gradients& out, Differentiate differentiate) {
    const Index dim = transform_.in_dim;
    for_each_block(example, [&] {
      assign<true>();
      for (Index c = 0; c < count_; ++c) out.activation[child_ + c] += differentiate_softmax(c);
      pose_gradients_.assign(count_ * dim, Vector{});
      for (Index target = 0; target < targets(); ++target) {
        differentiate(target);
        for (Index c = 0; c < count_; ++c)
          transform_.backward(pose(c), weight_ + weight_at(target, c), deviations(target, c),
                              &pose_gradients_[c * dim], out.weight + weight_at(target, c));
      }
      float* const to = out.poses + child_ * dim;
      Index k = 0;
      for (; k + kLanes <= count_ * dim; k += kLanes)
        store(load(to + k) + lane_sums(&pose_gradients_[k]), to + k);
      for (; k < count_ * dim; ++k) to[k] += lane_sum(pose_gradients_[k]);
    });
  }

  static constexpr Index kBlock = 8;  // children of one position, whose sums stay in registers

  struct Target {
    Index record, slot, group;
  };

  Index targets() const { return targets_.size(); }
  const float* pose(Index c) const { return layer_.poses + (child_ + c) * transform_.in_dim; }
  Index weight_at(Index target, Index c) const {
    const Target& to = targets_[target];
    return ((to.slot * sizes_.types + type_ + c) * sizes_.groups() + to.group) * transform_.weights;
  }
  Vector* deviations(Index target, Index c) {
    return &deviations_[(target * kBlock + c) * transform_.out_dim];
  }

  template <class Visit>
  void for_each_block(Index example, Visit visit) {
    if (totals_) std::fill_n(totals_, sizes_.example_vectors(), Vector{});
    // A few types at all positions, so that their weights stay in the cache.
    for (type_ = 0; type_ < sizes_.types; type_ += kBlock) {
      count_ = std::min(kBlock, sizes_.types - type_);
      for (Index position = 0; position < sizes_.positions; ++position) {
        find_targets(position);
        offset_ = layer_.offsets ? layer_.offsets + position * sizes_.out_dim : no_offset_.data();
        child_ = (example * sizes_.positions + position) * sizes_.types + type_;
        if (targets()) visit();
      }
    }
  }

  void find_targets(Index position) {
    const Wiring& wiring = layer_.wiring;
    targets_.clear();
    for (Index k = wiring.starts[position]; k < wiring.starts[position + 1]; ++k) {
      const auto [parent_position, slot] = wiring.links[k];
      for (Index group = 0; group < sizes_.groups(); ++group)
        targets_.push_back({(parent_position * sizes_.groups() + group) * sizes_.record(),
                            sizes_.slots > 1 ? slot : 0, group});
    }
    if (shares_.size() >= targets_.size() * kBlock) return;
    shares_.resize(targets() * kBlock);
    share_gradients_.resize(shares_.size());
    deviations_.resize(shares_.size() * transform_.out_dim);
    if (kScore == kCosine) inverse_lengths_.resize(shares_.size()), slopes_.resize(shares_.size());
  }

  // Forms the block's deviations and assignments, and for a backward pass the gradients of the
  // votes' weights, while each deviation is in a register.
  template <bool Backward>
  void assign() {
    const Index dim = transform_.out_dim;
    const float even = 1.f / (targets() / sizes_.groups() * sizes_.parents);
    centre_.resize(dim);
    for (Index target = 0; target < targets(); ++target) {
      const Vector* parent = &parents_[targets_[target].record];
      const Vector* upstream = &upstream_[targets_[target].record];
      Vector* const centre = centre_.data();
      for (Index e = 0; e < dim; ++e) centre[e] = parent[1 + e] - offset_[e];
      const Integers is_parent = first_lanes(sizes_.parents - targets_[target].group * kLanes);
      for (Index c = 0; c < count_; ++c) {
        Vector* const stored = deviations(target, c);
        // Two sums each, to hide latency.
        Vector scores[2] = {}, squares[2] = {}, gradients[2] = {upstream[0]};
        transform_.vote(pose(c), weight_ + weight_at(target, c), centre, [&](Index e, Vector deviation) {
          stored[e] = deviation;
          if (kScore == kDistance) scores[e % 2] += parent[1 + dim + e] * deviation * deviation;
          if (kScore == kDot || kScore == kCosine) scores[e % 2] += parent[1 + dim + e] * deviation;
          if (kScore == kCosine) squares[e % 2] += deviation * deviation;
          if (Backward)
            gradients[e % 2] += deviation * (upstream[1 + e] + upstream[1 + dim + e] * deviation);
        });
        Vector score = scores[0] + scores[1];
        if (kScore == kCosine) score = cosine(score, squares[0] + squares[1], target * kBlock + c);
        const Vector logit = parent[0] + (kScore == kDistance ? -0.5f : 1.f) * score;
        shares_[target * kBlock + c] = kScore == kUniform
                                           ? select(is_parent, even - Vector{}, Vector{})
                                           : select(is_parent, logit, -FLT_MAX - Vector{});
        if (Backward) share_gradients_[target * kBlock + c] = gradients[0] + gradients[1];
      }
    }
    if (kScore == kUniform) return;
    in_blocks<4>(0, count_, [&](auto size, Index first) { softmax<decltype(size)::value>(first); });
  }

  // Divides a dot product by its vote's length, and keeps what the gradient needs.
  Vector cosine(Vector dot, Vector square, Index at) {
    const Integers too_short = square < kLeastSquare;
    const Vector inverse =
        exponential(-0.5f * logarithm(select(too_short, kLeastSquare - Vector{}, square)));
    inverse_lengths_[at] = inverse;
    slopes_[at] = select(too_short, Vector{}, dot * inverse * inverse * inverse);
    return dot * inverse;
  }

  // For Count children side by side: one alone would wait for each of its own results.
  template <int Count>
  void softmax(Index first) {
    using P = Pack<Count>;
    float* const shares = reinterpret_cast<float*>(shares_.data());
    const Index begin = first * kLanes, step = kBlock * kLanes, end = targets() * step;
    P tops = P::all(sizes_.leak ? 0 : -FLT_MAX), sums = P::all(0);
    for (Index k = begin; k < end; k += step) tops = max(P::load(shares + k), tops);
    tops = P::of([&](int c) { return lane_max(tops.part[c]) - Vector{}; });
    for (Index k = begin; k < end; k += step) {
      const P odds = exponential(P::load(shares + k) - tops);
      odds.store(shares + k);
      sums += odds;
    }
    sums = P::of([&](int c) { return lane_sum(sums.part[c]) - Vector{}; });
    const P scales = P::all(1) / (sizes_.leak ? sums + exponential(P::all(0) - tops) : sums);
    for (Index k = begin; k < end; k += step) (P::load(shares + k) * scales).store(shares + k);
  }

  // The votes' weights: assignment times activation.
  void weigh(Index target, Vector* weights) const {
    for (Index c = 0; c < count_; ++c)
      weights[c] = layer_.activation[child_ + c] * shares_[target * kBlock + c];
  }

  void add_moments(Index target, const Vector* weights) {
    const Index dim = transform_.out_dim, count = count_;
    Vector* const totals = &totals_[targets_[target].record];
    const Vector* const block = deviations(target, 0);
    for (Index c = 0; c < count; ++c) totals[0] += weights[c];
    in_blocks<4>(0, dim, [&](auto size, Index first) {
      constexpr int kSize = decltype(size)::value;
      Vector sums[kSize] = {}, squares[kSize] = {};
      for (Index c = 0; c < count; ++c) {
        CAPSKIT_UNROLL for (int e = 0; e < kSize; ++e) {
          const Vector deviation = block[c * dim + first + e], weighted = weights[c] * deviation;
          sums[e] += weighted;
          squares[e] += weighted * deviation;
        }
      }
      CAPSKIT_UNROLL for (int e = 0; e < kSize; ++e) {
        totals[1 + first + e] += sums[e];
        totals[1 + dim + first + e] += squares[e];
      }
    });
  }

  // Turns the gradients of a child's weights into those of its logits; returns its activation's.
  float differentiate_softmax(Index c) {
    const Index end = targets() * kBlock;
    Vector sums{};
    for (Index k = c; k < end; k += kBlock) sums += shares_[k] * share_gradients_[k];
    const float mean = lane_sum(sums);
    if (kScore == kUniform) return mean;
    const float factor = sizes_.through_couplings ? layer_.activation[child_ + c] : 0;
    for (Index k = c; k < end; k += kBlock)
      share_gradients_[k] = factor * shares_[k] * (share_gradients_[k] - mean);
    return mean;
  }

  // Replaces the deviations by their gradients, and adds to the gradient of the parents.
  void differentiate_votes(Index target) {
    const Index dim = transform_.out_dim, count = count_, record = targets_[target].record;
    const Vector *parent = &parents_[record], *upstream = &upstream_[record];
    const Vector* const logit_gradients = &share_gradients_[target * kBlock];
    Vector *const totals = &totals_[record], *const block = deviations(target, 0);
    Vector weights[kBlock];
    weigh(target, weights);
    for (Index c = 0; c < count; ++c) totals[0] += logit_gradients[c];
    for (Index e = 0; e < dim; ++e) {
      const Vector linear = upstream[1 + e], quadratic = 2 * upstream[1 + dim + e];
      const Vector scale = parent[1 + dim + e];
      Vector centre_sum{}, scale_sum{};
      for (Index c = 0; c < count; ++c) {
        const Vector deviation = block[c * dim + e], pull = logit_gradients[c] * deviation;
        Vector gradient = weights[c] * (linear + quadratic * deviation);
        if (kScore == kDistance) gradient -= scale * pull, scale_sum += pull * deviation;
        if (kScore == kDot) gradient += scale * logit_gradients[c], scale_sum += pull;
        if (kScore == kCosine) {
          const Vector inverse = inverse_lengths_[target * kBlock + c];
          gradient += scale * inverse * logit_gradients[c] - slopes_[target * kBlock + c] * pull;
          scale_sum += pull * inverse;
        }
        centre_sum += block[c * dim + e] = gradient;
      }
      totals[1 + e] -= centre_sum;
      totals[1 + dim + e] += (kScore == kDistance ? -0.5f : 1.f) * scale_sum;
    }
  }

  // Likewise for Count children, summed over this step and the deferred ones.
  template <int Count>
  void differentiate_all_steps(Index target, Index first, const std::vector<Deferred>& steps) {
    const Index dim = transform_.out_dim, count = count_, record = targets_[target].record;
    Vector weights[kBlock], *const block = deviations(target, first);
    weigh(target, weights);
    for (Index e = 0; e < dim; ++e) {
      const Index at = record + 1 + e;
      Vector linear = upstream_[at], quadratic = 2 * upstream_[at + dim];
      auto sums = Pack<Count>::of(
          [&](int c) { return weights[first + c] * (linear + quadratic * block[c * dim + e]); });
      for (const Deferred& step : steps) {
        const Vector shift = parents_[at] - step.parents[at], scale = step.parents[at + dim];
        const Vector *const weight = step.factors + first, *const of_logit = weight + count;
        linear = step.of_totals[at], quadratic = 2 * step.of_totals[at + dim];
        CAPSKIT_UNROLL for (int c = 0; c < Count; ++c) {
          const Vector deviation = block[c * dim + e] + shift;
          sums.part[c] += weight[c] * (linear + quadratic * deviation);
          sums.part[c] -= of_logit[c] * (scale * deviation);
        }
      }
      CAPSKIT_UNROLL for (int c = 0; c < Count; ++c) block[c * dim + e] = sums.part[c];
    }
  }

  const Sizes sizes_;
  const Layer& layer_;
  const Transform transform_;
  const Vector* const weight_;
  const std::vector<float> no_offset_;
  const Vector *parents_ = nullptr, *upstream_ = nullptr;
  Vector* totals_ = nullptr;
  // The block in hand: count_ children of one position, from child_ in all and type_ there.
  Index child_ = 0, type_ = 0, count_ = 0;
  const float* offset_ = nullptr;
  std::vector<Target> targets_;
  Vectors shares_, share_gradients_;  // (target, kBlock)
  Vectors inverse_lengths_, slopes_;  // likewise, of cosines
  Vectors deviations_, centre_, pose_gradients_;
};

// Calls body with the transform that is compiled for these sizes.
template <class Body>
void with_transform(const Sizes& sizes, Body body) {
  if (sizes.matrix) body(MatrixTransform(16, 16));
  else if (sizes.in_dim == 8) body(UnrolledTransform<8>(8, sizes.out_dim));
  else if (sizes.in_dim == 16) body(UnrolledTransform<16>(16, sizes.out_dim));
  else body(LinearTransform(sizes.in_dim, sizes.out_dim));
}

// Calls body(first example, end, gradients) for a share of the batch on each thread, and
// leaves the layer's gradients in the three arrays.
template <class Body>
void differentiate_in_shares(const Layer& layer, float* of_poses, float* of_activation,
                             float* of_weight, Body body) {
  const Sizes& s = layer.sizes;
  const Index shares = std::min(thread_count(), s.batch), children = s.positions * s.types;
  std::vector<Vectors> sums(shares);
  parallel_for(shares, 3 * s.work(), [&](Index first_share, Index last_share) {
    for (Index share = first_share; share < last_share; ++share) {
      const Index begin = share * s.batch / shares, end = (share + 1) * s.batch / shares;
      std::fill(of_poses + begin * children * s.in_dim, of_poses + end * children * s.in_dim, 0.f);
      std::fill(of_activation + begin * children, of_activation + end * children, 0.f);
      sums[share].resize(layer.weight.size());
      body(begin, end, Gradients{of_poses, of_activation, sums[share].data()});
    }
  });
  // Shares are added in a fixed order, so that one thread count always gives the same bits.
  for (Index share = 1; share < shares; ++share)
    for (std::size_t k = 0; k < layer.weight.size(); ++k) sums[0][k] += sums[share][k];
  from_lanes(s, sums[0].data(), s.slots * s.types, s.weights_per_pair(), of_weight);
}

}  // namespace capskit::clustering
