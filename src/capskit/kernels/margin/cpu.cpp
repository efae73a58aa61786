// The margin loss, and its slope in each length; reference.py is the definition.
#include <algorithm>

#include "cpu/runtime.h"

namespace capskit {

CAPSKIT_EXPORT int capskit_margin_loss(Index batch, Index count, const float* lengths,
                                       const float* flags, float present, float absent,
                                       float absent_weight, float* loss, float* slopes) {
  double total = 0;
  for (Index k = 0; k < count; ++k) {
    const float too_short = std::max(present - lengths[k], 0.f);  // in this order, NaN stays
    const float too_long = std::max(lengths[k] - absent, 0.f);
    const float up = flags[k] * too_short, down = absent_weight * (1 - flags[k]) * too_long;
    total += up * too_short + down * too_long;
    slopes[k] = 2 * (down - up) / batch;
  }
  *loss = total / batch;
  return 0;
}

}  // namespace capskit
