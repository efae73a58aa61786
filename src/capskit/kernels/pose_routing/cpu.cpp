// The steps of geometric routing; reference.py is the definition.
//
// A vote agrees with nothing that is far from it, so only near pairs of one type are visited.
// Threads divide the batch.
#include <array>

#include "cpu/runtime.h"
#include "pose_routing/neighbours.h"

namespace capskit {
namespace {

constexpr int kHarmonics = 6, kAngleSteps = 72;  // as in core/angles.py
constexpr float kPi = 3.14159265f;
constexpr float kDeviations = 5.5f;  // beyond so many, a Gaussian is under 3e-7 of its peak

using Series = std::array<float, 2 * kHarmonics>;  // the cosines' weights, and then the sines'

struct Sizes {
  Index batch, children, votes, iterations;
};

struct Numbers {
  float radius, doubt, angle_weight, tolerance, scale_precision, outlier, tiny;
};

struct Pose {
  float x, y, angle, log_scale;
};

// The fields of PoseVotes, in their order.
struct Fields {
  const float* activation;
  const Index* type;
  const float* weight;
  const Pose* pose;
  const float* variance;
  const Series* belief;
  const float* elongation;
};

float square(float value) { return value * value; }

float dot(const Series& a, const Series& b) {
  float even = 0, odd = 0;
  for (int k = 0; k < kHarmonics; ++k) {
    even += a[k] * b[k];
    odd += a[kHarmonics + k] * b[kHarmonics + k];
  }
  return even + odd;
}

Series waves(float angle) {
  const float cos = std::cos(angle), sin = std::sin(angle);
  Series result;
  float real = 1, imaginary = 0;
  for (int k = 0; k < kHarmonics; ++k) {
    result[k] = real * cos - imaginary * sin;
    result[kHarmonics + k] = real * sin + imaginary * cos;
    real = result[k];
    imaginary = result[kHarmonics + k];
  }
  return result;
}

float grid_angle(int step) { return (2.f * step / kAngleSteps - 1) * kPi; }

float most_likely(const Series& belief) {
  static const auto grid = [] {
    std::array<Series, kAngleSteps> all;
    for (int step = 0; step < kAngleSteps; ++step) all[step] = waves(grid_angle(step));
    return all;
  }();
  std::array<float, kAngleSteps> heights;
  for (int step = 0; step < kAngleSteps; ++step) heights[step] = dot(belief, grid[step]);
  const int best = std::max_element(heights.begin(), heights.end()) - heights.begin();
  float slope = 0, curvature = 0;
  for (int k = 0; k < kHarmonics; ++k) {
    const float cos = grid[best][k], sin = grid[best][kHarmonics + k];
    slope += (k + 1) * (belief[kHarmonics + k] * cos - belief[k] * sin);
    curvature += square(k + 1) * (belief[k] * cos + belief[kHarmonics + k] * sin);
  }
  const float half_step = kPi / kAngleSteps;
  return grid_angle(best) + std::clamp(slope / std::max(curvature, 1e-6f), -half_step, half_step);
}

// A pose, as votes are compared with it.
struct Target {
  explicit Target(const Pose& pose) : log_scale(pose.log_scale), angle(waves(pose.angle)) {}

  float log_scale;
  Series angle;
};

struct Vote {
  Vote(const Fields& fields, Index index, float activation, const Numbers& numbers)
      : type(fields.type[index]), pose(fields.pose[index]), weight(fields.weight[index]),
        mass(activation * weight), belief(fields.belief[index]), softened(belief),
        elongation{fields.elongation[2 * index], fields.elongation[2 * index + 1]},
        scale_precision(numbers.scale_precision) {
    const float tolerance = numbers.tolerance * numbers.radius * std::exp(pose.log_scale);
    precision = 1 / (fields.variance[index] + square(tolerance));
    reach = kDeviations / std::sqrt(precision);
    float amplitude = 0;
    for (int k = 0; k < kHarmonics; ++k)
      amplitude += std::sqrt(square(belief[k]) + square(belief[kHarmonics + k]) + 1e-12f);
    for (float& each : softened) each *= numbers.angle_weight / (numbers.angle_weight + amplitude);
    peak = dot(softened, waves(pose.angle));
  }

  float agreement(const Target& target, float squared_distance) const {
    const float scale = scale_precision * square(target.log_scale - pose.log_scale);
    const float angle = dot(softened, target.angle) - peak;
    return std::exp(std::min(angle - 0.5f * (precision * squared_distance + scale), 0.f));
  }

  Index type;
  Pose pose;
  float weight, mass;
  Series belief, softened;
  float elongation[2], scale_precision, precision, reach, peak;
};

// The sums of the votes that a parent is given.
struct Sums {
  void add(const Vote& vote, float given) {
    mass += given;
    precision += given * vote.precision;
    x += given * vote.precision * vote.pose.x;
    y += given * vote.precision * vote.pose.y;
    log_scale += given * vote.pose.log_scale;
    for (int k = 0; k < 2; ++k) elongation[k] += given * vote.elongation[k];
    for (int k = 0; k < 2 * kHarmonics; ++k) belief[k] += given * vote.belief[k];
  }

  Pose mean(float tiny) const {
    Series mean_belief = belief;
    const float divisor = std::max(mass, tiny), total_precision = std::max(precision, tiny);
    for (float& each : mean_belief) each /= divisor;
    return {x / total_precision, y / total_precision, most_likely(mean_belief), log_scale / divisor};
  }

  float mass = 0, precision = 0, x = 0, y = 0, log_scale = 0, elongation[2] = {};
  Series belief = {};
};

// The parents of one image. `density` and `pose` start as those of their seeds.
struct Parents {
  Index count;
  const Index* type;
  float* density;
  Pose* pose;
  float *elongation, *shares;
};

// The votes in one image.
class Image {
 public:
  Image(const Sizes& sizes, const Numbers& numbers, const Fields& fields, Index image)
      : sizes_(sizes), numbers_(numbers), activation_(fields.activation + image * sizes.children) {
    const Index count = sizes.children * sizes.votes;
    votes_.reserve(count);
    for (Index v = 0; v < count; ++v)
      votes_.emplace_back(fields, image * count + v, activation_[v / sizes.votes], numbers);
  }

  void peak_densities(float* peaks) const {
    Neighbours firsts;
    std::vector<Target> targets;
    std::vector<float> density(sizes_.children);
    for (Index c = 0; c < sizes_.children; ++c) {
      const Vote& vote = first_vote(c);
      targets.emplace_back(vote.pose);
      if (vote.mass > 0) firsts.add(c, vote.type, vote.pose.x, vote.pose.y);
      if (!sizes_.iterations) density[c] = vote.mass;
    }
    firsts.sort();
    for (const Vote& vote : votes_) {
      if (!sizes_.iterations || vote.mass == 0) continue;
      firsts.each_near(vote.type, vote.pose.x, vote.pose.y, vote.reach, [&](Index c, float squared) {
        density[c] += vote.mass * vote.agreement(targets[c], squared);
      });
    }
    for (Index c = 0; c < sizes_.children; ++c) {
      const Vote& vote = first_vote(c);
      const float radius = numbers_.radius * std::exp(vote.pose.log_scale);
      peaks[c] = density[c];
      firsts.each_near(vote.type, vote.pose.x, vote.pose.y, radius, [&](Index other, float) {
        if (density[other] > density[c] || (density[other] == density[c] && other < c)) peaks[c] = 0;
      });
    }
  }

  // Leaves the parents' activations in their `density`.
  void route(const Parents& parents) const {
    for (Index left = sizes_.iterations; left > 0; --left) iterate(parents, left == 1);
    Neighbours places;  // a child points to a place, whatever the type of the parent there
    for (Index p = 0; p < parents.count; ++p)
      if (parents.density[p] > 0) places.add(p, 0, parents.pose[p].x, parents.pose[p].y);
    places.sort();
    std::vector<float> crowd(parents.density, parents.density + parents.count);
    for (Index c = 0; c < sizes_.children; ++c) {
      const Vote& vote = first_vote(c);
      places.each_near(0, vote.pose.x, vote.pose.y, vote.reach, [&](Index p, float squared) {
        const float pointing = std::exp(-0.5f * vote.precision * squared);
        crowd[p] += activation_[c] * std::max(pointing - parents.shares[c * parents.count + p], 0.f);
      });
    }
    for (Index p = 0; p < parents.count; ++p) parents.density[p] /= crowd[p] + numbers_.doubt;
  }

  void coherence(Index count, const Index* types, const Pose* poses, float* result) const {
    Neighbours places;
    for (Index v = 0; v < Index(votes_.size()); ++v)
      if (votes_[v].mass > 0) places.add(v, votes_[v].type, votes_[v].pose.x, votes_[v].pose.y);
    places.sort();
    for (Index p = 0; p < count; ++p) {
      const Target target(poses[p]);
      const float radius = numbers_.radius * std::exp(target.log_scale);
      float agreeing = 0, total = 0;
      // This is a ratio, in which faint votes count if there are no others, so it looks further.
      const float reach = 1.3f * kDeviations * radius;
      places.each_near(types[p], poses[p].x, poses[p].y, reach, [&](Index v, float squared) {
        const float near = votes_[v].mass * std::exp(-0.5f * squared / square(radius));
        total += near;
        agreeing += near * votes_[v].agreement(target, squared);
      });
      result[p] = agreeing / std::max(total, numbers_.tiny);
    }
  }

 private:
  struct Claim {
    const Vote* vote;
    Index parent;
    float size;
  };

  const Vote& first_vote(Index child) const { return votes_[child * sizes_.votes]; }

  void iterate(const Parents& parents, bool keep_shares) const {
    Neighbours places;
    std::vector<Target> targets;
    for (Index p = 0; p < parents.count; ++p) {
      targets.emplace_back(parents.pose[p]);
      if (parents.density[p] > 0) places.add(p, parents.type[p], parents.pose[p].x, parents.pose[p].y);
    }
    places.sort();
    std::vector<Sums> sums(parents.count);
    std::vector<Claim> claims;
    for (Index c = 0; c < sizes_.children; ++c) {
      float total = 1 + numbers_.outlier;
      claims.clear();
      for (Index v = 0; v < sizes_.votes; ++v) {
        const Vote& vote = votes_[c * sizes_.votes + v];
        total -= vote.weight;
        places.each_near(vote.type, vote.pose.x, vote.pose.y, vote.reach, [&](Index p, float squared) {
          const float presence = parents.density[p] / (parents.density[p] + numbers_.doubt);
          claims.push_back({&vote, p, vote.weight * presence * vote.agreement(targets[p], squared)});
          total += claims.back().size;
        });
      }
      for (const Claim& claim : claims) {
        sums[claim.parent].add(*claim.vote, activation_[c] * claim.size / total);
        if (keep_shares) parents.shares[c * parents.count + claim.parent] += claim.size / total;
      }
    }
    for (Index p = 0; p < parents.count; ++p) {
      parents.density[p] = sums[p].mass;
      parents.pose[p] = sums[p].mean(numbers_.tiny);
      for (int k = 0; k < 2; ++k)
        parents.elongation[2 * p + k] = sums[p].elongation[k] / std::max(sums[p].mass, numbers_.tiny);
    }
  }

  const Sizes& sizes_;
  const Numbers& numbers_;
  const float* const activation_;
  std::vector<Vote> votes_;
};

template <class Visit>
int for_each_image(const Sizes* sizes, const Numbers* numbers, const Fields* fields, Visit visit) {
  return status_of([&] {
    parallel_for(sizes->batch, [&](Index begin, Index end) {
      for (Index b = begin; b < end; ++b) visit(b, Image(*sizes, *numbers, *fields, b));
    });
  });
}

}  // namespace

CAPSKIT_EXPORT int capskit_pose_peaks(const Sizes* sizes, const Numbers* numbers,
                                      const Fields* fields, float* peaks) {
  return for_each_image(sizes, numbers, fields, [=](Index b, const Image& image) {
    image.peak_densities(peaks + b * sizes->children);
  });
}

// `shares` must hold zeros.
CAPSKIT_EXPORT int capskit_pose_route(const Sizes* sizes, const Numbers* numbers,
                                      const Fields* fields, Index count, const Index* types,
                                      float* density, Pose* poses, float* elongation,
                                      float* shares) {
  return for_each_image(sizes, numbers, fields, [=](Index b, const Image& image) {
    const Index first = b * count;
    image.route({count, types + first, density + first, poses + first, elongation + 2 * first,
                 shares + sizes->children * first});
  });
}

CAPSKIT_EXPORT int capskit_pose_coherence(const Sizes* sizes, const Numbers* numbers,
                                          const Fields* fields, Index count, const Index* types,
                                          const Pose* poses, float* result) {
  return for_each_image(sizes, numbers, fields, [=](Index b, const Image& image) {
    image.coherence(count, types + b * count, poses + b * count, result + b * count);
  });
}

}  // namespace capskit
