// The windows that hold each child position. The kernel knows nothing else of the grid.
#pragma once

#include <numeric>
#include <vector>

#include "cpu/simd.h"

namespace capskit {

struct Wiring {
  struct Link {
    Index parent_position, slot;
  };

  // Position p has the links from starts[p] up to starts[p + 1].
  std::vector<Index> starts;
  std::vector<Link> links;

  // Inverts sources (parent position, slot), which is what Window.sources gives.
  Wiring(const Index* sources, Index parent_positions, Index slots, Index positions)
      : starts(positions + 1) {
    const Index count = parent_positions * slots;
    for (Index k = 0; k < count; ++k)
      if (sources[k]) ++starts[sources[k]];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    links.resize(starts.back());
    std::vector<Index> next = starts;
    for (Index k = 0; k < count; ++k)
      if (sources[k]) links[next[sources[k] - 1]++] = {k / slots, k % slots};
  }
};

}  // namespace capskit
