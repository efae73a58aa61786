// One step of dynamic routing and its gradients; reference.py is the definition.
//
// Examples lie in the vector lanes, so no capsule size needs padding and nothing is summed
// across lanes. A "tile" is the examples of one Pack. One child's votes for one tile are formed,
// used and dropped. Threads divide the children among them.
#include <algorithm>
#include <vector>

#include "cpu/runtime.h"

namespace capskit {
namespace {

struct Layer {
  const float* poses;   // (batch, child, in_dim)
  const float* weight;  // (child, parent, out_dim, in_dim)
  Index batch, children, parents, out_dim, in_dim;
  bool leak;

  Index vote_size() const { return parents * out_dim; }
  Matrix weight_of(Index child) const {
    return {weight + child * vote_size() * in_dim, in_dim, 1};
  }
  // As many children as keep their weights in L2 while every tile passes by.
  Index block() const { return std::clamp<Index>(16384 / (vote_size() * in_dim), 1, 32); }
};

// Turns `size` values of each of a tile's examples into `size` packs; absent examples are zero.
template <class P>
void to_lanes(const float* values, Index stride, Index size, Index batch, Index tile, P* packs) {
  const Index first = tile * P::kWidth, count = std::min<Index>(P::kWidth, batch - first);
  if (count < P::kWidth) std::fill_n(packs, size, P::all(0));
  for (Index lane = 0; lane < count; ++lane)
    for (Index k = 0; k < size; ++k) packs[k].lanes()[lane] = values[(first + lane) * stride + k];
}

template <class P>
void from_lanes(const P* packs, Index stride, Index size, Index batch, Index tile, float* values) {
  const Index first = tile * P::kWidth, count = std::min<Index>(P::kWidth, batch - first);
  for (Index lane = 0; lane < count; ++lane)
    for (Index k = 0; k < size; ++k) values[(first + lane) * stride + k] = packs[k].lanes()[lane];
}

// A (batch, parent, out_dim) tensor, tile by tile.
template <class P>
class PerParent {
 public:
  explicit PerParent(const Layer& layer, const float* values = nullptr)
      : size_(layer.vote_size()), packs_(ceil_div(layer.batch, P::kWidth) * size_, P::all(0)) {
    for (Index tile = 0; values && tile * P::kWidth < layer.batch; ++tile)
      to_lanes(values, size_, size_, layer.batch, tile, (*this)[tile]);
  }
  P* operator[](Index tile) { return &packs_[tile * size_]; }
  const P* operator[](Index tile) const { return &packs_[tile * size_]; }

 private:
  Index size_;
  std::vector<P> packs_;
};

// The arithmetic of one child for one tile. Each thread has its own.
template <class P>
class Child {
 public:
  explicit Child(const Layer& layer)
      : layer_(layer), votes_(layer.vote_size()), couplings_(layer.parents),
        logit_gradients_(layer.parents) {}

  const P* votes() const { return votes_.data(); }
  const P* couplings() const { return couplings_.data(); }
  const P* logit_gradients() const { return logit_gradients_.data(); }

  void vote(Index child, const P* pose) {
    P* votes = votes_.data();
    multiply(layer_.weight_of(child), layer_.vote_size(), pose, layer_.in_dim,
             [&](Index row, const P& sum) { sum.store(votes[row].lanes()); });
  }

  // The softmax of vote . query over the parents; uniform without a query.
  void couple(const P* query) {
    if (!query) {
      std::fill(couplings_.begin(), couplings_.end(), P::all(1.f / (layer_.parents + layer_.leak)));
      return;
    }
    agreement(query, couplings_.data());
    P top = layer_.leak ? P::all(0) : couplings_[0];
    for (const P& logit : couplings_) top = max(top, logit);
    P total = layer_.leak ? exp_nonpositive(P::all(0) - top) : P::all(0);
    for (P& odds : couplings_) total += odds = exp_nonpositive(odds - top);
    const P scale = P::all(1) / total;
    for (P& odds : couplings_) odds = odds * scale;
  }

  // Takes the gradient of the parents' sums back through the softmax.
  void differentiate_logits(const P* sum_gradient) {
    P* gradients = logit_gradients_.data();
    agreement(sum_gradient, gradients);
    P mean = P::all(0);
    for (Index j = 0; j < layer_.parents; ++j) mean += couplings_[j] * gradients[j];
    for (Index j = 0; j < layer_.parents; ++j) gradients[j] = couplings_[j] * (gradients[j] - mean);
  }

  // totals[j, e] += factors[j] * values[j, e]
  void add_scaled(const P* factors, const P* values, P* totals) const {
    const Index parents = layer_.parents, dim = layer_.out_dim;
    for (Index j = 0; j < parents; ++j, values += dim, totals += dim) {
      const P factor = P::load(factors[j].lanes());
      for (Index e = 0; e < dim; ++e) totals[e] += factor * values[e];
    }
  }

 private:
  // dots[j] = votes[j, :] . other[j, :], for several parents at once to hide latency.
  void agreement(const P* other, P* dots) const {
    const Index dim = layer_.out_dim;
    const P* votes = votes_.data();
    in_blocks<4>(0, layer_.parents, [&](auto size, Index first) {
      P sums[size()];
      CAPSKIT_UNROLL for (int j = 0; j < size(); ++j) sums[j] = P::all(0);
      for (Index e = first * dim; e < (first + 1) * dim; ++e) {
        CAPSKIT_UNROLL for (int j = 0; j < size(); ++j)
          sums[j] += votes[j * dim + e] * other[j * dim + e];
      }
      CAPSKIT_UNROLL for (int j = 0; j < size(); ++j) sums[j].store(dots[first + j].lanes());
    });
  }

  const Layer layer_;
  std::vector<P> votes_, couplings_, logit_gradients_;
};

// Calls visit(tile, first, count, poses) for each block of children in [begin, end) and each
// tile, the tiles of one block in a row. poses is (count, in_dim) packs.
template <class P, class Visit>
void for_each_block(const Layer& layer, Index begin, Index end, Visit visit) {
  std::vector<P> poses(layer.block() * layer.in_dim);
  for (Index first = begin; first < end; first += layer.block()) {
    const Index count = std::min(layer.block(), end - first);
    for (Index tile = 0; tile * P::kWidth < layer.batch; ++tile) {
      to_lanes(layer.poses + first * layer.in_dim, layer.children * layer.in_dim,
               count * layer.in_dim, layer.batch, tile, poses.data());
      visit(tile, first, count, poses.data());
    }
  }
}

// out[b, j, :] = the sum over children of weigh(child, tile)[j] * vote.
template <class P, class Weigh>
void pool_votes(const Layer& layer, float* out, Weigh weigh) {
  const Index shares = std::min(thread_count(), layer.children), size = layer.vote_size();
  std::vector<PerParent<P>> sums(shares, PerParent<P>(layer));
  parallel_for(shares, [&](Index begin, Index end) {
    Child<P> child(layer);
    for (Index share = begin; share < end; ++share)
      for_each_block<P>(
          layer, share * layer.children / shares, (share + 1) * layer.children / shares,
          [&](Index tile, Index first, Index count, const P* poses) {
            for (Index i = 0; i < count; ++i) {
              child.vote(first + i, poses + i * layer.in_dim);
              child.add_scaled(weigh(child, tile), child.votes(), sums[share][tile]);
            }
          });
  });
  // Shares are added in a fixed order, so that one thread count always gives the same bits.
  for (Index tile = 0; tile * P::kWidth < layer.batch; ++tile) {
    for (Index share = 1; share < shares; ++share)
      for (Index k = 0; k < size; ++k) sums[0][tile][k] += sums[share][tile][k];
    from_lanes(sums[0][tile], size, size, layer.batch, tile, out);
  }
}

template <class P>
void step(const Layer& layer, const float* query, float* sums) {
  const PerParent<P> queries(layer, query);
  pool_votes<P>(layer, sums, [&](Child<P>& child, Index tile) {
    child.couple(query ? queries[tile] : nullptr);
    return child.couplings();
  });
}

template <class P>
void query_gradient(const Layer& layer, const float* query, const float* sum_gradient, float* out) {
  const PerParent<P> queries(layer, query), gradients(layer, sum_gradient);
  pool_votes<P>(layer, out, [&](Child<P>& child, Index tile) {
    child.couple(queries[tile]);
    child.differentiate_logits(gradients[tile]);
    return child.logit_gradients();
  });
}

// totals += the sum over a tile's examples of vote_gradient x pose. As that sum runs over
// examples, in_dim lies in the lanes here: totals is (ceil(in_dim / lanes), vote_size).
template <class P>
void add_weight_gradient(const Layer& layer, Index child, Index tile, const P* vote_gradient,
                         Pack<1>* totals) {
  const Index first = tile * P::kWidth, count = std::min<Index>(P::kWidth, layer.batch - first);
  const Index dim = layer.in_dim;
  const Matrix by_example{vote_gradient->lanes(), P::kWidth, 1};
  for (Index d = 0; d < dim; d += kLanes, totals += layer.vote_size()) {
    const Index width = std::min<Index>(kLanes, dim - d);
    Pack<1> poses[P::kWidth] = {};
    for (Index b = 0; b < count; ++b)
      std::copy_n(layer.poses + ((first + b) * layer.children + child) * dim + d, width,
                  poses[b].lanes());
    multiply(by_example, layer.vote_size(), poses, count,
             [&](Index row, const Pack<1>& sum) { totals[row] += sum; });
  }
}

template <class P>
void layer_gradients(const Layer& layer, const float* ledger, Index steps, bool starts_uniform,
                     bool through_couplings, float* pose_gradient, float* weight_gradient) {
  const Index size = layer.vote_size(), dim = layer.in_dim;
  const Index padded_weights = ceil_div(dim, kLanes) * size;
  std::vector<PerParent<P>> queries, sum_gradients;
  for (Index t = 0; t < steps; ++t) {
    queries.emplace_back(layer, ledger + 2 * t * layer.batch * size);
    sum_gradients.emplace_back(layer, ledger + (2 * t + 1) * layer.batch * size);
  }
  parallel_for(layer.children, [&](Index begin, Index end) {
    Child<P> child(layer);
    std::vector<P> vote_gradient(size), pose_gradients(layer.block() * dim);
    std::vector<Pack<1>> totals(layer.block() * padded_weights);
    for_each_block<P>(layer, begin, end, [&](Index tile, Index first, Index count, const P* poses) {
      if (tile == 0) std::fill(totals.begin(), totals.end(), Pack<1>::all(0));
      for (Index i = 0; i < count; ++i) {
        if (steps > 1 || !starts_uniform) child.vote(first + i, poses + i * dim);
        std::fill(vote_gradient.begin(), vote_gradient.end(), P::all(0));
        for (Index t = 0; t < steps; ++t) {
          const P* query = t == 0 && starts_uniform ? nullptr : queries[t][tile];
          child.couple(query);
          child.add_scaled(child.couplings(), sum_gradients[t][tile], vote_gradient.data());
          if (!query || !through_couplings) continue;
          child.differentiate_logits(sum_gradients[t][tile]);
          child.add_scaled(child.logit_gradients(), query, vote_gradient.data());
        }
        multiply(layer.weight_of(first + i).transposed(), dim, vote_gradient.data(), size,
                 [&](Index d, const P& sum) { sum.store(pose_gradients[i * dim + d].lanes()); });
        add_weight_gradient(layer, first + i, tile, vote_gradient.data(),
                            &totals[i * padded_weights]);
      }
      from_lanes(pose_gradients.data(), layer.children * dim, count * dim, layer.batch, tile,
                 pose_gradient + first * dim);
      if ((tile + 1) * P::kWidth < layer.batch) return;
      float* out = weight_gradient + first * size * dim;
      for (Index i = 0; i < count; ++i)
        for (Index row = 0; row < size; ++row)
          for (Index d = 0; d < dim; ++d)
            *out++ = totals[i * padded_weights + d / kLanes * size + row].lanes()[d % kLanes];
    });
  });
}

// Runs body on two vectors of examples at a time, or on one where that holds the whole batch.
template <class Body>
int with_pack_for(const Layer& layer, Body body) {
  return status_of([&] { layer.batch > kLanes ? body(Pack<2>{}) : body(Pack<1>{}); });
}

// sizes: batch, child, parent, out_dim, in_dim, leak.
Layer describe(const float* poses, const float* weight, const Index* sizes) {
  return {poses, weight, sizes[0], sizes[1], sizes[2], sizes[3], sizes[4], sizes[5] != 0};
}

}  // namespace

// query (null for uniform couplings) and sums are (batch, parent, out_dim).
CAPSKIT_EXPORT int capskit_routing_step(const float* poses, const float* weight,
                                        const Index* sizes, const float* query, float* sums) {
  const Layer layer = describe(poses, weight, sizes);
  return with_pack_for(layer, [&](auto pack) { step<decltype(pack)>(layer, query, sums); });
}

CAPSKIT_EXPORT int capskit_routing_query_gradient(const float* poses, const float* weight,
                                                  const Index* sizes, const float* query,
                                                  const float* sum_gradient, float* out) {
  const Layer layer = describe(poses, weight, sizes);
  return with_pack_for(
      layer, [&](auto pack) { query_gradient<decltype(pack)>(layer, query, sum_gradient, out); });
}

// ledger is (steps, 2, batch, parent, out_dim): each step's query and the gradient of its sums.
CAPSKIT_EXPORT int capskit_routing_layer_gradients(const float* poses, const float* weight,
                                                   const Index* sizes, const float* ledger,
                                                   Index steps, Index starts_uniform,
                                                   Index through_couplings, float* pose_gradient,
                                                   float* weight_gradient) {
  const Layer layer = describe(poses, weight, sizes);
  return with_pack_for(layer, [&](auto pack) {
    layer_gradients<decltype(pack)>(layer, ledger, steps, starts_uniform, through_couplings,
                                    pose_gradient, weight_gradient);
  });
}

}  // namespace capskit
