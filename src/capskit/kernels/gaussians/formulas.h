// The arithmetic of reference.fit and of its gradients. The lanes may be entries or parents.
#pragma once

#include "cpu/simd.h"

namespace capskit {

struct Mass {
  Mass(Vector mass, float least)
      : is_full(mass >= least), inverse(1 / at_least(least, mass)),
        filled(select(is_full, 1 - Vector{}, mass * inverse)) {}

  Integers is_full;
  Vector inverse, filled;
};

// One entry of a Gaussian, from the weighted sums of deviations from `centre` and of their squares.
class Entry {
 public:
  CAPSKIT_INLINE Entry(const Mass& mass, Vector centre, Vector sum, Vector squares, float floor)
      : mass_(mass), centre_(centre), shift_(mass.inverse * sum), square_(mass.inverse * squares),
        away_(shift_ - (1 - mass.filled) * centre),
        variance_(square_ - away_ * (2 * shift_ - mass.filled * away_)),
        mean(mass.filled * centre + shift_), spread(at_least(0, variance_) + floor) {}

  struct Gradients {
    Vector mass, centre, sum, squares;
  };

  CAPSKIT_INLINE Gradients backward(Vector of_mean, Vector of_precision,
                                    Vector of_log_sigma) const {
    const Vector precision = 1 / spread;
    const Vector of_spread = precision * (0.5f * of_log_sigma - precision * of_precision);
    const Vector of_variance = select(variance_ < 0, Vector{}, of_spread);
    const Vector of_away = 2 * of_variance * (mass_.filled * away_ - shift_);
    const Vector pull = of_mean + of_away, of_shift = pull - 2 * away_ * of_variance;
    // The mass acts through the divisor, or where that is at its floor, through `filled`.
    const Vector through = select(mass_.is_full, -of_shift * shift_ - of_variance * square_,
                                  pull * centre_ + of_variance * away_ * away_);
    return {mass_.inverse * through, mass_.filled * pull - of_away, mass_.inverse * of_shift,
            mass_.inverse * of_variance};
  }

 private:
  const Mass& mass_;
  const Vector centre_, shift_, square_, away_, variance_;

 public:
  const Vector mean, spread;
};

}  // namespace capskit
