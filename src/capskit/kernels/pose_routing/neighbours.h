// Points in a plane, each of a type, among which those near a place are found without a full scan.
#pragma once

#include <algorithm>
#include <cmath>
#include <tuple>
#include <vector>

#include "cpu/simd.h"

namespace capskit {

class Neighbours {
 public:
  // A point that is not finite is near nothing, and could not be sorted.
  void add(Index number, Index type, float x, float y) {
    if (std::isfinite(x) && std::isfinite(y)) points_.push_back({type, x, y, number});
  }

  // Call this after the last `add`.
  void sort() { std::sort(points_.begin(), points_.end(), before); }

  // Calls visit(number, squared distance) for the points of `type` that are nearer than `reach`.
  template <class Visit>
  void each_near(Index type, float x, float y, float reach, Visit visit) const {
    const Point leftmost{type, x - reach, y, -1};
    auto point = std::lower_bound(points_.begin(), points_.end(), leftmost, before);
    for (; point != points_.end() && point->type == type && point->x < x + reach; ++point) {
      const float across = point->x - x, down = point->y - y;
      const float squared = across * across + down * down;
      if (squared < reach * reach) visit(point->number, squared);
    }
  }

 private:
  struct Point {
    Index type;
    float x, y;
    Index number;
  };

  static bool before(const Point& a, const Point& b) {
    return std::tie(a.type, a.x, a.number) < std::tie(b.type, b.x, b.number);
  }

  std::vector<Point> points_;
};

}  // namespace capskit
