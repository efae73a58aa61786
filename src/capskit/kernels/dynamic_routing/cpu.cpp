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

constexpr Index kWidestTile = 32;  // examples, in any build

struct Layer {
  const float* poses;   // (batch, child, in_dim)
  const float* weight;  // (child, parent, out_dim, in_dim)
  Index batch, children, parents, out_dim, in_dim;
  bool leak;

  Index vote_size() const { return parents * out_dim; }
  Index work() const { return std::max<Index>(batch, kLanes) * children * vote_size() * in_dim; }
  Matrix weight_of(Index child) const {
    return {weight + child * vote_size() * in_dim, in_dim, 1};
  }
  // As many children as keep their weights in L2 while every tile passes by.
  Index block() const { return std::clamp<Index>(16384 / (vote_size() * in_dim), 1, 32); }
};

struct Steps {
  Index count;
  bool starts_uniform, through_couplings;
};

// Turns `size` values of each of a tile's examples into `size` packs; absent examples are zero.
template <class P>
void to_lanes(const float* values, Index stride, Index size, Index batch, Index tile, P* packs) {
  const Index first = tile * P::kWidth, count = std::min<Index>(P::kWidth, batch - first);
  if (count < P::kWidth) std::fill_n(packs, size, P::all(0));
  for (Index lane = 0; lane < count; ++lane) prefetch(values + (first + lane) * stride, size);
  transpose(values + first * stride, stride, count, size, packs->lanes(), P::kWidth);
}

template <class P>
void from_lanes(const P* packs, Index stride, Index size, Index batch, Index tile, float* values) {
  const Index first = tile * P::kWidth, count = std::min<Index>(P::kWidth, batch - first);
  transpose(packs->lanes(), P::kWidth, size, count, values + first * stride, stride);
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

// Calls body(out_dim, in_dim). The paper's sizes are constants there, so that their loops unroll.
template <class Body>
CAPSKIT_INLINE void with_sizes(const Layer& layer, Body body) {
  if (layer.out_dim == 16 && layer.in_dim == 8)
    body(std::integral_constant<Index, 16>{}, std::integral_constant<Index, 8>{});
  else body(layer.out_dim, layer.in_dim);
}

// Forms one child's votes, and dots[k][j] = votes[j, :] . probes[k][j, :] while they are still
// in registers.
template <int Probes, class P>
void vote(const Layer& layer, Index child, const P* pose, P* votes, const P* const* probes,
          P* const* dots) {
  with_sizes(layer, [&](auto dim, auto in_dim) __attribute__((always_inline)) {
    const Matrix weight{layer.weight_of(child).data, in_dim, 1};
    for (Index j = 0; j < layer.parents; ++j) {
      P sums[Probes + 1] = {};
      multiply(weight.from(j * dim, 0), dim, pose, in_dim, [&](Index e, const P& entry) {
        entry.store(votes[j * dim + e].lanes());
        for (int k = 0; k < Probes; ++k) sums[k] += entry * probes[k][j * dim + e];
      });
      for (int k = 0; k < Probes; ++k) sums[k].store(dots[k][j].lanes());
    }
  });
}

// The same dots, from votes that are already formed.
template <int Probes, class P>
void agree(const Layer& layer, const P* votes, const P* const* probes, P* const* dots) {
  for (Index j = 0, row = 0; j < layer.parents; ++j) {
    P sums[Probes] = {};
    for (Index e = 0; e < layer.out_dim; ++e, ++row)
      for (int k = 0; k < Probes; ++k) sums[k] += votes[row] * probes[k][row];
    for (int k = 0; k < Probes; ++k) sums[k].store(dots[k][j].lanes());
  }
}

// Turns one child's logits into couplings, in place.
template <class P>
void softmax(const Layer& layer, P* values) {
  P top = layer.leak ? P::all(0) : values[0];
  for (Index j = 0; j < layer.parents; ++j) top = max(top, values[j]);
  P total = layer.leak ? exponential(P::all(0) - top) : P::all(0);
  for (Index j = 0; j < layer.parents; ++j) total += values[j] = exponential(values[j] - top);
  const P scale = P::all(1) / total;
  for (Index j = 0; j < layer.parents; ++j) values[j] = values[j] * scale;
}

// Turns the gradients of those couplings into the gradients of the logits, in place.
template <class P>
void softmax_backward(const Layer& layer, const P* couplings, P* gradients) {
  P mean = P::all(0);
  for (Index j = 0; j < layer.parents; ++j) mean += couplings[j] * gradients[j];
  for (Index j = 0; j < layer.parents; ++j) gradients[j] = couplings[j] * (gradients[j] - mean);
}

// totals[j, e] = (or +=) the sum over k < Terms of factors[k][j] * values[k][j, e]
template <int Terms, class P>
void weigh(const Layer& layer, P* const* factors, const P* const* values, bool add, P* totals) {
  const Index parents = layer.parents, dim = layer.out_dim;
  const P* from[Terms];
  std::copy_n(values, Terms, from);
  for (Index j = 0; j < parents; ++j) {
    P factor[Terms];
    for (int k = 0; k < Terms; ++k) factor[k] = P::load(factors[k][j].lanes());
    for (Index row = j * dim; row < (j + 1) * dim; ++row) {
      P sum = add ? P::load(totals[row].lanes()) : P::all(0);
      for (int k = 0; k < Terms; ++k) sum += factor[k] * from[k][row];
      sum.store(totals[row].lanes());
    }
  }
}

// One thread's room for a child's votes and for `count` values per parent. These start as the
// uniform couplings.
template <class P>
struct Scratch {
  Scratch(const Layer& layer, Index count)
      : votes(layer.vote_size()),
        storage(count * layer.parents, P::all(1.f / (layer.parents + layer.leak))) {
    for (Index k = 0; k < count; ++k) per_parent.push_back(&storage[k * layer.parents]);
  }
  std::vector<P> votes, storage;
  std::vector<P*> per_parent;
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

// A step's couplings and the gradients of its logits, which its backward pass may keep for that of
// the layer. They are (child, tile, 2, parent) packs.
template <class P>
P* kept_factors(const Layer& layer, float* kept, Index step, Index child, Index tile) {
  const Index tiles = ceil_div(layer.batch, P::kWidth), size = 2 * layer.parents;
  const Index room = ceil_div(layer.batch, kWidestTile) * kWidestTile * layer.children * size;
  return reinterpret_cast<P*>(kept + step * room) + (child * tiles + tile) * size;
}

// out[b, j, :] = the sum over children of factor * vote. The factor is the uniform coupling with
// no probe; the coupling with a query; the logit's gradient with the sums' gradient too.
template <int Probes, class P>
void pool_votes(const Layer& layer, const float* query, const float* sum_gradient, float* out,
                float* kept = nullptr) {
  const Index shares = std::min(thread_count(), layer.children), size = layer.vote_size();
  const PerParent<P> queries(layer, query), gradients(layer, sum_gradient);
  std::vector<PerParent<P>> sums(shares, PerParent<P>(layer));
  parallel_for(shares, layer.work(), [&](Index begin, Index end) {
    Scratch<P> scratch(layer, 2);
    P* const votes = scratch.votes.data();
    P** const dots = scratch.per_parent.data();
    for (Index share = begin; share < end; ++share)
      for_each_block<P>(
          layer, share * layer.children / shares, (share + 1) * layer.children / shares,
          [&](Index tile, Index first, Index count, const P* poses) {
            const P* const probes[] = {queries[tile], gradients[tile]};
            for (Index i = 0; i < count; ++i) {
              if (kept) {
                dots[0] = kept_factors<P>(layer, kept, 0, first + i, tile);
                dots[1] = dots[0] + layer.parents;
              }
              vote<Probes>(layer, first + i, poses + i * layer.in_dim, votes, probes, dots);
              if (Probes > 0) softmax(layer, dots[0]);
              if (Probes > 1) softmax_backward(layer, dots[0], dots[1]);
              weigh<1>(layer, dots + (Probes > 1), &votes, true, sums[share][tile]);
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

// totals += the sum over a tile's examples of vote_gradient x pose. As that sum runs over
// examples, in_dim lies in the lanes here: totals is (ceil(in_dim / lanes), vote_size).
template <class P>
void add_weight_gradient(const Layer& layer, const P* pose, const P* vote_gradient,
                         Pack<1>* totals) {
  const Index dim = layer.in_dim;
  const Matrix by_example{vote_gradient->lanes(), P::kWidth, 1};
  for (Index d = 0; d < dim; d += kLanes, totals += layer.vote_size()) {
    const Index width = std::min<Index>(kLanes, dim - d);
    Pack<1> poses[P::kWidth] = {};
    transpose(pose[d].lanes(), P::kWidth, width, P::kWidth, poses->lanes(), kLanes);
    multiply(by_example, layer.vote_size(), poses, P::kWidth,
             [&](Index row, const Pack<1>& sum) { totals[row] += sum; });
  }
}

// The gradient of one child's votes: over the steps, coupling * (gradient of the sums) plus
// (gradient of the logit) * query. probes holds a query and a sums' gradient per step.
template <class P>
void differentiate_votes(const Layer& layer, Index child, const P* pose, const Steps& steps,
                         const P* const* probes, Scratch<P>& scratch, P* gradient) {
  P* const* dots = scratch.per_parent.data();
  const Index first = steps.starts_uniform ? 1 : 0;
  if (steps.starts_uniform) weigh<1>(layer, dots, probes + 1, false, gradient);
  for (Index t = first; t < steps.count; ++t) {
    const P* const* pair = probes + 2 * t;
    P* const factors[] = {dots[2], dots[1]};  // for the query, then for the sums' gradient
    if (t == first) vote<2>(layer, child, pose, scratch.votes.data(), pair, dots + 1);
    else agree<2>(layer, scratch.votes.data(), pair, dots + 1);
    softmax(layer, dots[1]);
    softmax_backward(layer, dots[1], dots[2]);
    if (steps.through_couplings) weigh<2>(layer, factors, pair, t > 0, gradient);
    else weigh<1>(layer, factors + 1, pair + 1, t > 0, gradient);
  }
}

// The same from the kept factors of all steps but the first, which is uniform. No vote is formed.
template <class P>
void weigh_probes(const Layer& layer, Index child, Index tile, const Steps& steps, float* kept,
                  const P* const* probes, Scratch<P>& scratch, P* gradient) {
  P** const factors = scratch.per_parent.data();
  for (Index t = 1; t < steps.count; ++t) {
    factors[2 * t] = kept_factors<P>(layer, kept, t - 1, child, tile);
    factors[2 * t - 1] = factors[2 * t] + layer.parents;
  }
  in_blocks<5>(0, 2 * steps.count - 1, [&](auto terms, Index first) {
    weigh<decltype(terms)::value>(layer, factors + first, probes + 1 + first, first > 0, gradient);
  });
}

template <class P>
void layer_gradients(const Layer& layer, const float* ledger, const Steps& steps, float* kept,
                     float* pose_gradient, float* weight_gradient) {
  const Index size = layer.vote_size(), dim = layer.in_dim;
  const Index padded_weights = ceil_div(dim, kLanes) * size;
  std::vector<PerParent<P>> entries;
  for (Index k = 0; k < 2 * steps.count; ++k)
    entries.emplace_back(layer, ledger + k * layer.batch * size);
  parallel_for(layer.children, 3 * layer.work(), [&](Index begin, Index end) {
    Scratch<P> scratch(layer, 2 * steps.count + 1);
    std::vector<const P*> probes(entries.size());
    std::vector<P> vote_gradient(size), pose_gradients(layer.block() * dim);
    std::vector<Pack<1>> totals(layer.block() * padded_weights);
    for_each_block<P>(layer, begin, end, [&](Index tile, Index first, Index count, const P* poses) {
      if (tile == 0) std::fill(totals.begin(), totals.end(), Pack<1>::all(0));
      for (std::size_t k = 0; k < probes.size(); ++k) probes[k] = entries[k][tile];
      for (Index i = 0; i < count; ++i) {
        if (kept)
          weigh_probes(layer, first + i, tile, steps, kept, probes.data(), scratch,
                       vote_gradient.data());
        else
          differentiate_votes(layer, first + i, poses + i * dim, steps, probes.data(), scratch,
                              vote_gradient.data());
        multiply(layer.weight_of(first + i).transposed(), dim, vote_gradient.data(), size,
                 [&](Index d, const P& sum) { sum.store(pose_gradients[i * dim + d].lanes()); });
        add_weight_gradient(layer, poses + i * dim, vote_gradient.data(),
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
  return with_pack_for(layer, [&](auto pack) {
    if (query) pool_votes<1, decltype(pack)>(layer, query, nullptr, sums);
    else pool_votes<0, decltype(pack)>(layer, nullptr, nullptr, sums);
  });
}

// kept may be null, here and below.
CAPSKIT_EXPORT int capskit_routing_query_gradient(const float* poses, const float* weight,
                                                  const Index* sizes, const float* query,
                                                  const float* sum_gradient, float* kept,
                                                  float* out) {
  const Layer layer = describe(poses, weight, sizes);
  return with_pack_for(layer, [&](auto pack) {
    pool_votes<2, decltype(pack)>(layer, query, sum_gradient, out, kept);
  });
}

// ledger is (steps, 2, batch, parent, out_dim): each step's query and the gradient of its sums.
CAPSKIT_EXPORT int capskit_routing_layer_gradients(const float* poses, const float* weight,
                                                   const Index* sizes, const float* ledger,
                                                   Index steps, Index starts_uniform,
                                                   Index through_couplings, float* kept,
                                                   float* pose_gradient, float* weight_gradient) {
  const Layer layer = describe(poses, weight, sizes);
  return with_pack_for(layer, [&](auto pack) {
    const Steps taken{steps, starts_uniform != 0, through_couplings != 0};
    layer_gradients<decltype(pack)>(layer, ledger, taken, kept, pose_gradient, weight_gradient);
  });
}

}  // namespace capskit
