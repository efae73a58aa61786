// Sums over warped templates, and their gradients; `sums` in fused.py is the definition.
//
// Each part visits only the rows and columns under its template, a vector of pixels at a time. Its
// terms are taken less their value outside, which is added once for all parts. They are then exactly
// zero there, so spare lanes need no mask. Threads divide the examples.
#include <algorithm>
#include <numeric>
#include <vector>

#include "cpu/runtime.h"
#include "rendering/footprint.h"

namespace capskit {
namespace {

enum Mode : Index { kStack, kEverywhere, kFootprint };

// In the order that fused.py sends.
struct Sizes {
  Index batch, parts, channels, rows, columns, height, width, mode;

  Index planes() const { return channels + (mode != kStack); }
  // A template has a border of zeros. Before it, each lane has a cell of zeros for all beyond.
  Index cells() const { return kLanes + (rows + 1) * (columns + 1); }
};

struct Inputs {
  const float *inverse, *presence, *colours, *background, *target;
};

struct Gradients {
  const float* upstream;
  float *inverse, *presence, *colours, *background;  // the last by example
};

using Cells = std::vector<Cell>;

// Calls visit(texel, cell, corner) for the four cells that each texel is a corner of.
template <class Visit>
void for_each_corner(const Sizes& sizes, Visit visit) {
  Index texel = 0;
  for (Index plane = 0; plane < sizes.parts * sizes.planes(); ++plane)
    for (Index y = 1; y <= sizes.rows; ++y)
      for (Index x = 1; x <= sizes.columns; ++x, ++texel)
        for (int corner = 0; corner < 4; ++corner) {
          const Index cell = kLanes + (y - corner / 2) * (sizes.columns + 1) + x - corner % 2;
          visit(texel, plane * sizes.cells() + cell, corner);
        }
}

Cells to_cells(const Sizes& sizes, const float* templates) {
  Cells cells(sizes.parts * sizes.planes() * sizes.cells());
  for_each_corner(sizes, [&](Index texel, Index cell, int k) { cells[cell][k] = templates[texel]; });
  return cells;
}

CAPSKIT_INLINE Vector load(const float* from) { return Pack<1>::load(from).part[0]; }
CAPSKIT_INLINE void add(float* to, Vector values) { Pack<1>{load(to) + values}.store(to); }

template <Mode kMode>
class Worker {
 public:
  Worker(const Sizes& sizes, const Inputs& inputs, const Cell* cells)
      : sizes_(sizes), inputs_(inputs), cells_(cells), pitch_(sizes.width + kLanes),
        plane_(sizes.height * pitch_), canvas_(sizes.planes() * plane_),
        target_(sizes.channels * plane_), outside_(target_.size()), colour_sums_(sizes.channels),
        footprint_(sizes.height, sizes.width, pitch_) {}

  void forward(Index example, float* out) {
    read_target(example);
    std::fill(canvas_.begin(), canvas_.end(), 0.f);
    const Index channels = sizes_.channels, size = sizes_.cells(), plane = plane_;
    float* const canvas = canvas_.data();
    for (Index part = 0, pair = example * sizes_.parts; part < sizes_.parts; ++part, ++pair) {
      const Cell* const cells = cells_ + part * sizes_.planes() * size;
      const float presence = inputs_.presence[pair], *colour = inputs_.colours + pair * channels;
      for_each_vector(pair, [&](const Points& points, Index at, Vector, float) {
        Vector weight{};
        if (kMode != kStack) {
          weight = weight_of(points.sample(cells + channels * size).value);
          add(canvas + channels * plane + at, presence * (weight - kOutside));
        }
        for (Index c = 0; c < channels; ++c, at += plane) {
          const Vector mean = colour[c] * points.sample(cells + c * size).value;
          if (kMode == kStack) add(canvas + at, presence * mean);
          else add(canvas + at, presence * (weight * density(error(at, mean)) - outside(at)));
        }
      });
    }
    if (kMode != kStack) add_background(example);
    const Index rows = sizes_.planes() * sizes_.height;
    for (Index row = 0; row < rows; ++row)
      std::copy_n(canvas + row * pitch_, sizes_.width, out + (example * rows + row) * sizes_.width);
  }

  void backward(Index example, const Gradients& out, Cell* cell_gradients) {
    read_target(example);
    read(out.upstream, example, canvas_);
    for (Index part = 0; part < sizes_.parts; ++part) {
      const Index first = part * sizes_.planes() * sizes_.cells();
      differentiate(example * sizes_.parts + part, cells_ + first, cell_gradients + first, out);
    }
    if (kMode != kStack) differentiate_background(example, out);
  }

 private:
  static constexpr float kOutside = kMode == kEverywhere;  // a part's weight beyond its template

  static CAPSKIT_INLINE Vector weight_of(Vector alpha) {
    return kMode == kEverywhere ? exponential(alpha) : alpha;
  }
  static CAPSKIT_INLINE Vector density(Vector error) { return exponential(-error * error); }
  CAPSKIT_INLINE Vector error(Index at, Vector mean) const { return load(&target_[at]) - mean; }
  CAPSKIT_INLINE Vector outside(Index at) const {
    return kMode == kEverywhere ? load(&outside_[at]) : Vector{};
  }

  // Rows are padded with zeros, so that a vector may start at any column.
  void read(const float* values, Index example, std::vector<float>& planes) const {
    const Index rows = planes.size() / pitch_;
    for (Index row = 0; row < rows; ++row)
      std::copy_n(values + (example * rows + row) * sizes_.width, sizes_.width, &planes[row * pitch_]);
  }

  void read_target(Index example) {
    if (kMode != kStack) read(inputs_.target, example, target_);
    if (kMode != kEverywhere) return;
    for (Index c = 0; c < sizes_.channels; ++c)
      for_each_in_plane(c, [&](Index at) {
        Pack<1>{density(load(&target_[at]))}.store(&outside_[at]);
      });
  }

  // Calls visit(offset in the canvas) for the whole of a plane.
  template <class Visit>
  CAPSKIT_INLINE void for_each_in_plane(Index plane, Visit visit) const {
    for (Index row = plane * plane_; row < (plane + 1) * plane_; row += pitch_)
      for (Index x = 0; x < sizes_.width; x += kLanes) visit(row + x);
  }

  // Also adds what the parts give beyond their templates.
  void add_background(Index example) {
    const Index channels = sizes_.channels;
    const float *presence = inputs_.presence + example * sizes_.parts, *behind = inputs_.background;
    const float total = kOutside * std::accumulate(presence, presence + sizes_.parts, 0.f);
    for (Index c = 0; c <= channels; ++c)
      for_each_in_plane(c, [&](Index at) {
        const Vector ones = Vector{} + 1, mean = Vector{} + behind[c];
        const Vector parts = load(&canvas_[at]) + total * (c < channels ? outside(at) : ones);
        const Vector own = behind[channels] * (c < channels ? density(error(at, mean)) : ones);
        Pack<1>{select(parts < 0, Vector{}, parts) + own}.store(&canvas_[at]);  // < 0 by rounding
      });
  }

  void differentiate_background(Index example, const Gradients& out) const {
    const Index channels = sizes_.channels;
    const float* const behind = inputs_.background;
    float* const gradient = out.background + example * (channels + 1);
    Vector of_weight{};
    for_each_in_plane(channels, [&](Index at) { of_weight += load(&canvas_[at]); });
    Vector of_total = of_weight;
    for (Index c = 0; c < channels; ++c) {
      Vector of_mean{};
      for_each_in_plane(c, [&](Index at) {
        const Vector above = load(&canvas_[at]), off = error(at, Vector{} + behind[c]);
        const Vector weighted = above * density(off);
        of_total += above * outside(at), of_weight += weighted, of_mean += weighted * off;
      });
      gradient[c] = 2 * behind[channels] * lane_sum(of_mean);
    }
    gradient[channels] = lane_sum(of_weight);
    const float shared = kOutside * lane_sum(of_total);
    for (Index part = 0; part < sizes_.parts; ++part)
      out.presence[example * sizes_.parts + part] += shared;
  }

  // Calls visit(points, offset in a plane, columns, row) for the pixels under a part.
  template <class Visit>
  CAPSKIT_INLINE void for_each_vector(Index pair, Visit visit) {
    const float* const inverse = inputs_.inverse + 6 * pair;
    const Run* const end = footprint_.find(inverse, sizes_.rows, sizes_.columns);
    for (const Run* run = footprint_.runs.data(); run < end; ++run)
      visit(run->points, run->at, lanes() + run->column, run->row);
  }

  void differentiate(Index pair, const Cell* cells, Cell* cell_gradients, const Gradients& out) {
    const Index channels = sizes_.channels, size = sizes_.cells(), plane = plane_;
    const float presence = inputs_.presence[pair], *colour = inputs_.colours + pair * channels;
    const float* const upstream = canvas_.data();
    Vector presence_sum{}, pose_sums[2][3] = {}, *const colour_sums = colour_sums_.data();
    std::fill_n(colour_sums, channels, Vector{});
    // All gradients but the presence's own still lack the factor presence.
    for_each_vector(pair, [&](const Points& points, Index at, Vector columns, float row) {
      Vector slopes[2] = {}, weight{}, weight_gradient{};
      const auto pass_back = [&](Index index, const Sample& sample, Vector gradient) {
        slopes[0] += gradient * sample.along_x, slopes[1] += gradient * sample.along_y;
        points.spread(presence * gradient, cell_gradients + index * size);
      };
      Sample alpha{};
      if (kMode != kStack) {
        alpha = points.sample(cells + channels * size);
        weight = weight_of(alpha.value), weight_gradient = load(upstream + channels * plane + at);
        presence_sum += weight_gradient * (weight - kOutside);
      }
      for (Index c = 0; c < channels; ++c, at += plane) {
        const Sample sample = points.sample(cells + c * size);
        const Vector mean = colour[c] * sample.value, above = load(upstream + at);
        Vector mean_gradient = above;
        if (kMode == kStack) {
          presence_sum += above * mean;
        } else {
          const Vector off = error(at, mean), likely = density(off);
          presence_sum += above * (weight * likely - outside(at));
          weight_gradient += above * likely;
          mean_gradient *= 2 * off * weight * likely;
        }
        colour_sums[c] += mean_gradient * sample.value;
        pass_back(c, sample, mean_gradient * colour[c]);
      }
      if (kMode == kEverywhere) weight_gradient *= weight;
      if (kMode != kStack) pass_back(channels, alpha, weight_gradient);
      CAPSKIT_UNROLL for (int k = 0; k < 2; ++k) {
        pose_sums[k][0] += slopes[k] * columns;
        pose_sums[k][1] += slopes[k] * row;
        pose_sums[k][2] += slopes[k];
      }
    });
    out.presence[pair] = lane_sum(presence_sum);
    for (Index c = 0; c < channels; ++c)
      out.colours[pair * channels + c] = presence * lane_sum(colour_sums[c]);
    for (int k = 0; k < 2; ++k) {
      const float scale = presence * ((k ? sizes_.rows : sizes_.columns) - 1) / 2;
      float* const row = out.inverse + 6 * pair + 3 * k;
      row[0] = scale * lane_sum(pose_sums[k][0] * spacing(sizes_.width) - pose_sums[k][2]);
      row[1] = scale * lane_sum(pose_sums[k][1] * spacing(sizes_.height) - pose_sums[k][2]);
      row[2] = scale * lane_sum(pose_sums[k][2]);
    }
  }

  const Sizes sizes_;
  const Inputs inputs_;
  const Cell* const cells_;
  const Index pitch_, plane_;
  std::vector<float> canvas_;  // the sums, or their gradient
  std::vector<float> target_, outside_;  // the latter is its density about a mean of 0
  std::vector<Vector> colour_sums_;
  Footprint footprint_;
};

template <class Body>
void with_worker(const Sizes& sizes, const Inputs& inputs, const Cells& cells, Body body) {
  if (sizes.mode == kStack) body(Worker<kStack>(sizes, inputs, cells.data()));
  else if (sizes.mode == kEverywhere) body(Worker<kEverywhere>(sizes, inputs, cells.data()));
  else body(Worker<kFootprint>(sizes, inputs, cells.data()));
}

}  // namespace

CAPSKIT_EXPORT int capskit_render(const Sizes* sizes, const float* templates, const float* inverse,
                                  const float* presence, const float* colours,
                                  const float* background, const float* target, float* sums) {
  const Inputs inputs{inverse, presence, colours, background, target};
  return status_of([&] {
    const Cells cells = to_cells(*sizes, templates);
    parallel_for(sizes->batch, [&](Index begin, Index end) {
      with_worker(*sizes, inputs, cells, [&](auto worker) {
        for (Index example = begin; example < end; ++example) worker.forward(example, sums);
      });
    });
  });
}

CAPSKIT_EXPORT int capskit_render_gradients(const Sizes* sizes, const float* templates,
                                            const float* inverse, const float* presence,
                                            const float* colours, const float* background,
                                            const float* target, const float* upstream,
                                            float* of_templates, float* of_inverse,
                                            float* of_presence, float* of_colours,
                                            float* of_background) {
  const Inputs inputs{inverse, presence, colours, background, target};
  const Gradients out{upstream, of_inverse, of_presence, of_colours, of_background};
  return status_of([&] {
    const Cells cells = to_cells(*sizes, templates);
    const Index batch = sizes->batch, shares = std::min(thread_count(), batch);
    std::vector<Cells> sums(shares, Cells(cells.size()));
    parallel_for(shares, [&](Index begin, Index end) {
      with_worker(*sizes, inputs, cells, [&](auto worker) {
        for (Index share = begin; share < end; ++share)
          for (Index n = share * batch / shares; n < (share + 1) * batch / shares; ++n)
            worker.backward(n, out, sums[share].data());
      });
    });
    // Shares are added in a fixed order, so that one thread count always gives the same bits.
    std::fill_n(of_templates, sizes->parts * sizes->planes() * sizes->rows * sizes->columns, 0.f);
    for (const Cells& sum : sums)
      for_each_corner(*sizes, [&](Index texel, Index cell, int k) {
        of_templates[texel] += sum[cell][k];
      });
  });
}

}  // namespace capskit
