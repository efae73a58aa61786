// Diagonal Gaussians from sums about a centre, and the gradients; reference.py is the definition.
//
// A parent's entries lie in the vector lanes. Threads divide the parents among them.
#include "cpu/runtime.h"
#include "gaussians/formulas.h"

namespace capskit {
namespace {

constexpr Index kWork = 64;  // an entry takes as long as so many multiplications in a product

struct Problem {
  Index parents, dim;
  float floor, least_mass;
  const float *sums, *centres;

  Index record(Index parent) const { return parent * (1 + 2 * dim); }

  template <class Visit>
  int for_each_parent(Visit visit) const {
    return status_of([&] {
      parallel_for(parents, kWork * parents * dim, [&](Index begin, Index end) {
        for (Index j = begin; j < end; ++j) visit(j);
      });
    });
  }

  // Calls visit(first entry, count, entries). Lanes beyond the parent's dim hold zero sums.
  template <class Visit>
  CAPSKIT_INLINE void for_each_vector(Index parent, Visit visit) const {
    const float *const own = sums + record(parent), *const centre = centres + parent * dim;
    const Mass mass(own[0] - Vector{}, least_mass);
    const auto form = [&](Index e, Index count) __attribute__((always_inline)) {
      visit(e, count,
            Entry(mass, load_first(count, centre + e), load_first(count, own + 1 + e),
                  load_first(count, own + 1 + dim + e), floor));
    };
    Index e = 0;
    for (; e + kLanes <= dim; e += kLanes) form(e, kLanes);
    if (e < dim) form(e, dim - e);
  }
};

}  // namespace

CAPSKIT_EXPORT int capskit_gaussians_fit(Index parents, Index dim, float floor, float least_mass,
                                         const float* sums, const float* centres, float* mass,
                                         float* mean, float* precision, float* log_sigma) {
  const Problem problem{parents, dim, floor, least_mass, sums, centres};
  return problem.for_each_parent([=](Index j) {
    Vector logs{};
    problem.for_each_vector(j, [&](Index e, Index count, const Entry& each) {
      store_first(count, each.mean, mean + j * dim + e);
      store_first(count, 1 / each.spread, precision + j * dim + e);
      logs += select(first_lanes(count), logarithm(each.spread), Vector{});
    });
    mass[j] = sums[problem.record(j)];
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
  const Problem problem{parents, dim, floor, least_mass, sums, centres};
  return problem.for_each_parent([=](Index j) {
    float* const out = sum_gradient + problem.record(j);
    Vector through_entries{};
    problem.for_each_vector(j, [&](Index e, Index count, const Entry& each) {
      const Index at = j * dim + e;
      const auto found = each.backward(load_first(count, of_mean + at),
                                       load_first(count, of_precision + at),
                                       of_log_sigma[j] - Vector{});
      store_first(count, found.sum, out + 1 + e);
      store_first(count, found.squares, out + 1 + dim + e);
      store_first(count, found.centre, centre_gradient + at);
      through_entries += found.mass;
    });
    out[0] = of_mass[j] + lane_sum(through_entries);
  });
}

}  // namespace capskit
