// Diagonal Gaussians from sums about a centre, and the gradients; reference.py is the definition.
//
// A parent's entries lie in the vector lanes. Threads divide the parents among them.
#include <algorithm>

#include "cpu/runtime.h"

namespace capskit {
namespace {

struct Problem {
  Index dim;
  float floor, least_mass;
  const float *sums, *centres;
};

// One vector of a parent's entries. Lanes beyond its dim hold zero sums.
struct Entries {
  Vector centre, shift, square, away, variance, spread;
};

class Parent {
 public:
  Parent(const Problem& problem, Index index)
      : problem_(problem), sums_(problem.sums + index * (1 + 2 * problem.dim)),
        centre_(problem.centres + index * problem.dim), mass(sums_[0]),
        per_mass(1 / std::max(mass, problem.least_mass)),
        filled(mass >= problem.least_mass ? 1 : mass * per_mass) {}

  // Calls visit(first entry, count, entries).
  template <class Visit>
  CAPSKIT_INLINE void for_each_vector(Visit visit) const {
    const auto form = [&](Index e, Index count) __attribute__((always_inline)) {
      Entries each;
      each.centre = load_first(count, centre_ + e);
      each.shift = per_mass * load_first(count, sums_ + 1 + e);
      each.square = per_mass * load_first(count, sums_ + 1 + problem_.dim + e);
      each.away = each.shift - (1 - filled) * each.centre;
      each.variance = each.square - each.away * (2 * each.shift - filled * each.away);
      each.spread = select(each.variance < 0, Vector{}, each.variance) + problem_.floor;
      visit(e, count, each);
    };
    Index e = 0;
    for (; e + kLanes <= problem_.dim; e += kLanes) form(e, kLanes);
    if (e < problem_.dim) form(e, problem_.dim - e);
  }

 private:
  const Problem& problem_;
  const float *const sums_, *const centre_;

 public:
  const float mass, per_mass, filled;
};

template <class Visit>
int for_each_parent(const Problem& problem, Index count, Visit visit) {
  return status_of([&] {
    parallel_for(count, [&](Index begin, Index end) {
      for (Index j = begin; j < end; ++j) visit(j, Parent(problem, j));
    });
  });
}

}  // namespace

CAPSKIT_EXPORT int capskit_gaussians_fit(Index parents, Index dim, float floor, float least_mass,
                                         const float* sums, const float* centres, float* mass,
                                         float* mean, float* precision, float* log_sigma) {
  const Problem problem{dim, floor, least_mass, sums, centres};
  return for_each_parent(problem, parents, [=](Index j, const Parent& parent) {
    Vector logs{};
    parent.for_each_vector([&](Index e, Index count, const Entries& each) {
      store_first(count, parent.filled * each.centre + each.shift, mean + j * dim + e);
      store_first(count, 1 / each.spread, precision + j * dim + e);
      logs += select(first_lanes(count), logarithm(each.spread), Vector{});
    });
    mass[j] = parent.mass;
    log_sigma[j] = 0.5f * lane_sum(logs);
  });
}

// The four inputs after the centres are the gradients of the four results.
CAPSKIT_EXPORT int capskit_gaussians_gradients(Index parents, Index dim, float floor,
                                               float least_mass, const float* sums,
                                               const float* centres, const float* of_mass,
                                               const float* of_mean, const float* of_precision,
                                               const float* of_log_sigma, float* sum_gradient,
                                               float* centre_gradient) {
  const Problem problem{dim, floor, least_mass, sums, centres};
  return for_each_parent(problem, parents, [=](Index j, const Parent& parent) {
    float* const out = sum_gradient + j * (1 + 2 * dim);
    // The mass acts through the divisor, or where that is at its floor, through `filled`.
    Vector through_divisor{}, through_filled{};
    parent.for_each_vector([&](Index e, Index count, const Entries& each) {
      const Vector precision = 1 / each.spread;
      const Vector of_spread =
          precision * (0.5f * of_log_sigma[j] - precision * load_first(count, of_precision + j * dim + e));
      const Vector of_variance = select(each.variance < 0, Vector{}, of_spread);
      const Vector of_away = 2 * of_variance * (parent.filled * each.away - each.shift);
      const Vector pull = load_first(count, of_mean + j * dim + e) + of_away;
      const Vector of_shift = pull - 2 * each.away * of_variance;
      store_first(count, parent.per_mass * of_shift, out + 1 + e);
      store_first(count, parent.per_mass * of_variance, out + 1 + dim + e);
      store_first(count, parent.filled * pull - of_away, centre_gradient + j * dim + e);
      through_divisor -= of_shift * each.shift + of_variance * each.square;
      through_filled += pull * each.centre + of_variance * each.away * each.away;
    });
    const Vector through = parent.mass >= least_mass ? through_divisor : through_filled;
    out[0] = of_mass[j] + parent.per_mass * lane_sum(through);
  });
}

}  // namespace capskit
