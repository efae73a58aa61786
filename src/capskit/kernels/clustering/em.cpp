// All the iterations of EM routing, and their gradients; `reference.em` is the definition.
//
// A thread takes an example through every step, so threads meet only at the end. The M-steps keep
// the parents in the vector lanes, as the steps of worker.h have them. The gradients of poses and
// weights, which cost the most, are formed once for all steps.
#include <memory>

#include "clustering/worker.h"
#include "gaussians/formulas.h"

namespace capskit::clustering {
namespace {

// In the order that em.py sends.
struct Options {
  Index iterations;
  float floor, per_entry, tempering, least_mass;
};

CAPSKIT_INLINE Vector log_sigmoid(Vector x) {
  const Vector lower = select(x > 0, Vector{}, x);
  return lower - logarithm(1 + exponential(2 * lower - x));
}

// From the totals of one step to the parents of the next. A "row" is one vector of parents.
class MStep {
 public:
  MStep(const Sizes& sizes, const Options& options, const float* betas)
      : s_(sizes), o_(options), dim_(sizes.out_dim), betas_(2 * sizes.groups()) {
    to_lanes(sizes, betas, 1, 2, betas_.data());
  }

  // `results` get the mean and then the logit.
  void forward(Records& parents, Records& totals, Records& next, Records& results) const {
    for (Index row = 0; row < s_.parent_positions * s_.groups(); ++row) {
      const Mass mass(totals[row][0], o_.least_mass);
      Vector log_sigma{};
      for (Index e = 0; e < dim_; ++e) {
        const Entry each = entry(mass, parents[row], totals[row], e);
        next[row][1 + e] = results[row][e] = each.mean;
        next[row][1 + dim_ + e] = o_.tempering / each.spread;
        log_sigma += 0.5f * logarithm(each.spread);
      }
      const Vector share = totals[row][0] / std::max(mean_mass(totals, row), o_.least_mass);
      const Vector logit = betas_[2 * (row % s_.groups())] - cost(row, log_sigma) * share;
      next[row][0] = log_sigmoid(logit) - o_.tempering * log_sigma;
      results[row][dim_] = logit;
    }
  }

  // `of_results` and `of_next` are the gradients of what `forward` wrote, and `of_betas` is added
  // to. The centres get no gradient by this way, since the Gaussians do not depend on them.
  void backward(Records& parents, Records& totals, Records& of_results, Records& of_next,
                Records& of_totals, Vector* of_betas) const {
    for (Index first = 0; first < s_.parent_positions * s_.groups(); first += s_.groups()) {
      const float mean = mean_mass(totals, first), divisor = std::max(mean, o_.least_mass);
      float of_divisor = 0;
      for (Index row = first; row < first + s_.groups(); ++row) {
        const Index group = row - first;
        const Mass mass(totals[row][0], o_.least_mass);
        Vector log_sigma{};
        for (Index e = 0; e < dim_; ++e)
          log_sigma += 0.5f * logarithm(entry(mass, parents[row], totals[row], e).spread);
        const Vector share = totals[row][0] / divisor, each_cost = cost(row, log_sigma);
        const Vector logit = betas_[2 * group] - each_cost * share, of_bias = of_next[row][0];
        const Vector of_logit = of_results[row][dim_] + of_bias * exponential(log_sigmoid(-logit));
        const Vector of_entropy = -o_.per_entry * share * of_logit;
        of_betas[2 * group] += of_logit;
        of_betas[2 * group + 1] += float(dim_) * of_entropy;
        Vector of_mass = -of_logit * each_cost / divisor;
        of_divisor -= lane_sum(of_mass * share);
        for (Index e = 0; e < dim_; ++e) {
          const auto found = entry(mass, parents[row], totals[row], e)
                                 .backward(of_results[row][e] + of_next[row][1 + e],
                                           o_.tempering * of_next[row][1 + dim_ + e],
                                           of_entropy - o_.tempering * of_bias);
          of_mass += found.mass;
          of_totals[row][1 + e] = found.sum;
          of_totals[row][1 + dim_ + e] = found.squares;
        }
        of_totals[row][0] = of_mass;
      }
      if (mean < o_.least_mass) continue;
      for (Index row = first; row < first + s_.groups(); ++row)
        of_totals[row][0] += of_divisor / s_.parents;
    }
  }

 private:
  CAPSKIT_INLINE Entry entry(const Mass& mass, const Vector* parent, const Vector* totals,
                             Index e) const {
    return {mass, parent[1 + e], totals[1 + e], totals[1 + dim_ + e], o_.floor};
  }
  Vector cost(Index row, Vector log_sigma) const {
    return o_.per_entry * (float(dim_) * betas_[2 * (row % s_.groups()) + 1] + log_sigma);
  }
  // Over the parents at that row's position. Spare lanes have no mass.
  float mean_mass(Records& totals, Index row) const {
    Vector sum{};
    for (Index group = 0; group < s_.groups(); ++group)
      sum += totals[row - row % s_.groups() + group][0];
    return lane_sum(sum) / s_.parents;
  }

  const Sizes& s_;
  const Options o_;
  const Index dim_;
  Vectors betas_;  // (group, 2)
};

// The first step sums about the votes of each window's most active child, so that the variance does
// not cancel. `parents` get those as their centres.
template <class Transform>
void find_centres(const Layer& layer, const Transform& transform, Index example, Records& parents) {
  const Sizes& s = layer.sizes;
  Vectors minus_offset(s.out_dim);
  std::fill_n(parents.data(), s.example_vectors(), Vector{});
  for (Index at = 0; at < s.parent_positions; ++at) {
    Index child = -1, voter = 0;
    for (Index slot = 0; slot < s.window_slots; ++slot) {
      const Index position = layer.sources[at * s.window_slots + slot] - 1;
      for (Index type = 0; position >= 0 && type < s.types; ++type) {
        const Index other = (example * s.positions + position) * s.types + type;
        if (child < 0 || layer.activation[other] > layer.activation[child])
          child = other, voter = (s.slots > 1 ? slot : 0) * s.types + type;
      }
    }
    if (child < 0) continue;
    for (Index e = 0; layer.offsets && e < s.out_dim; ++e)
      minus_offset[e] = Vector{} - layer.offsets[child / s.types % s.positions * s.out_dim + e];
    for (Index group = 0; group < s.groups(); ++group)
      transform.vote(layer.poses + child * s.in_dim,
                     &layer.weight[(voter * s.groups() + group) * transform.weights],
                     minus_offset.data(),
                     [&](Index e, Vector vote) { parents[at * s.groups() + group][1 + e] = vote; });
  }
}

}  // namespace

// betas is (parent, 2), and results (row, parent, out_dim + 1). history may be null; it gets the
// totals of each step, (example, iteration, parent position, parent, record).
CAPSKIT_EXPORT int capskit_em(const Sizes* sizes, const Index* sources, const Options* options,
                              const float* poses, const float* activation, const float* weight,
                              const float* betas, const float* offsets, float* history,
                              float* results) {
  const Sizes& s = *sizes;
  const Index steps = options->iterations;
  return status_of([&] {
    const Layer layer(s, sources, poses, activation, weight, offsets);
    const MStep m_step(s, *options, betas);
    parallel_for(s.batch, steps * s.work(), [&](Index begin, Index end) {
      with_transform(s, [&](auto transform) {
        Worker<decltype(transform), kUniform> first(layer);
        Worker<decltype(transform), kDistance> later(layer);
        Records parents(s), totals(s), found(s, s.out_dim + 1);
        for (Index n = begin; n < end; ++n) {
          find_centres(layer, transform, n, parents);
          for (Index t = 0; t < steps; ++t) {
            if (t == 0) first.forward(n, parents.data(), totals.data());
            else later.forward(n, parents.data(), totals.data());
            if (history) totals.write(history, n * steps + t);
            m_step.forward(parents, totals, parents, found);
          }
          found.write(results, n);
        }
      });
    });
  });
}

// of_betas is (example, parent, 2).
CAPSKIT_EXPORT int capskit_em_gradients(const Sizes* sizes, const Index* sources,
                                        const Options* options, const float* poses,
                                        const float* activation, const float* weight,
                                        const float* betas, const float* offsets,
                                        const float* history, const float* upstream,
                                        float* of_poses, float* of_activation, float* of_weight,
                                        float* of_betas) {
  const Sizes& s = *sizes;
  const Index steps = options->iterations, rows = s.parent_positions * s.groups(), dim = s.out_dim;
  return status_of([&] {
    const Layer layer(s, sources, poses, activation, weight, offsets);
    const MStep m_step(s, *options, betas);
    const auto differentiate = [&](Index begin, Index end, const Gradients& out) {
      with_transform(s, [&](auto transform) {
        Worker<decltype(transform), kUniform> first(layer);
        Worker<decltype(transform), kDistance> later(layer);
        std::vector<Records> parents(steps, Records(s)), totals = parents, of_totals = parents;
        Records of_parents(s), of_results(s, dim + 1), nothing(s, dim + 1), unused(s, dim + 1);
        const Index each_step = 2 * layer.wiring.links.size() * s.types * s.groups();
        const std::unique_ptr<Vector[]> factors(new Vector[(steps - 1) * each_step]);
        std::vector<Deferred> deferred;
        for (Index t = 1; t < steps; ++t)
          deferred.push_back(
              {parents[t].data(), of_totals[t].data(), factors.get() + (t - 1) * each_step});
        for (Index n = begin; n < end; ++n) {
          find_centres(layer, transform, n, parents[0]);
          for (Index t = 0; t < steps; ++t) {
            totals[t].read(history, n * steps + t);
            if (t + 1 < steps) m_step.forward(parents[t], totals[t], parents[t + 1], unused);
          }
          Vectors of_own_betas(2 * s.groups());
          of_results.read(upstream, n);
          std::fill_n(of_parents.data(), s.example_vectors(), Vector{});
          for (Index t = steps - 1; t >= 0; --t) {
            m_step.backward(parents[t], totals[t], t + 1 == steps ? of_results : nothing,
                            of_parents, of_totals[t], of_own_betas.data());
            if (t == 0) break;
            later.defer(n, deferred[t - 1], of_parents.data(), out);
            for (Index row = 0; row < rows; ++row)
              for (Index e = 1; e <= dim; ++e) {  // a logit has -scale * deviation^2 / 2
                of_parents[row][e] *= parents[t][row][dim + e];
                of_parents[row][dim + e] *= -0.5f;
              }
          }
          first.finish(n, parents[0].data(), of_totals[0].data(), deferred, out);
          from_lanes(s, of_own_betas.data(), 1, 2, of_betas + n * s.parents * 2);
        }
      });
    };
    differentiate_in_shares(layer, of_poses, of_activation, of_weight, differentiate);
  });
}

}  // namespace capskit::clustering
