// Straight lines through a few points, for the columns of one track, as in quantize/waypoints.py.
#pragma once

#include "point_search.hpp"
#include "steps.hpp"

namespace actioncodec2 {

struct Waypoints : Primitive {
  static constexpr const char* kName = "waypoint";

  std::vector<Steps> lines;
  std::vector<PointBounds> bounds;
  int longest, passes;
  // By how many other columns have a point at that time.
  std::vector<std::int32_t> prices;

  explicit Waypoints(const Spec& spec)
      : longest(spec.integer("longest")),
        passes(spec.integer("passes")),
        prices(spec.integers("prices")) {
    for (size_t at = 0; at < spec.channels.size(); ++at) {
      lines.emplace_back(spec, at);
      const auto bound = [&](size_t which) { return spec.number("bounds", 3 * at + which); };
      bounds.push_back({bound(0), bound(1), bound(2)});
    }
    require(!lines.empty() && longest >= 1 && longest <= kMaxSegment && !prices.empty(),
            "bad waypoints");
  }

  bool needs_state() const { return lines[0].needs_state(); }

  template <class Real>
  bool encode(const Chunk<const Real>& chunk, Encoding& out) const {
    thread_local Scratch scratch;
    if (scratch.searches.size() < lines.size()) scratch.searches.resize(lines.size());
    for (size_t at = 0; at < lines.size(); ++at) {
      if (!read_target(lines[at], chunk, scratch.searches[at].target)) return false;
      scratch.searches[at].measure_segments(longest, bounds[at]);
    }
    if (!align(chunk.horizon, scratch)) return false;
    scratch.steps.resize(chunk.horizon);
    for (size_t at = 0; at < lines.size(); ++at) {
      const Steps& line = lines[at];
      const PointSearch& search = scratch.searches[at];
      for (int frame = 0; frame < chunk.horizon; ++frame) {
        const double move = search.moves[frame + 1];
        const double cell = search.stated[frame + 1] ? move + (move >= 0) : 0;
        scratch.steps[frame] = cell * line.channel.spacing;
        line.channel.put_steps(std::int64_t(cell), out.rows.frame(frame));
      }
      const Steps::Start start = line.start_of(chunk);
      Steps::Checker checker(line, start, out.single_precision);
      bool kept = true;
      follow(line, start, scratch.steps.data(), chunk.horizon, chunk.horizon,
             [&](int frame, double position) {
               const double action = chunk.at(frame, line.column);
               kept &= checker.keeps(action, checker.wanted.read(action), position);
             });
      if (!kept) return false;
    }
    return true;
  }

  int final_frames(const double* steps, int closed, int horizon) const {
    int least = closed;
    for (size_t at = 0; at < lines.size(); ++at, steps += horizon) {
      int last = closed;
      while (last > 0 && steps[last - 1] == 0) --last;
      least = std::min(least, last);
    }
    return std::max(least, closed + 1 - longest);
  }

  template <class Real>
  bool decode(const double* steps, int final, const Chunk<Real>& chunk) const {
    for (const Steps& line : lines) {
      const Steps::Start start = line.start_of(chunk);
      if (start.lunges) return false;
      Steps::Writer writer(line.mode, start);
      follow(line, start, steps, final, chunk.horizon, [&](int frame, double position) {
        chunk.at(frame, line.column) = Real(writer.write(position));
      });
      steps += chunk.horizon;
    }
    return true;
  }

 private:
  struct Scratch {
    std::vector<PointSearch> searches;
    std::vector<std::int32_t> crowd, prices;
    std::vector<double> steps;
  };

  template <class Real>
  static bool read_target(const Steps& line, const Chunk<const Real>& chunk,
                          std::vector<double>& target) {
    const Steps::Start start = line.start_of(chunk);
    Steps::Reader wanted(line.mode, start);
    target.assign(chunk.horizon + 1, 0);
    bool valid = !start.lunges;
    for (int frame = 0; frame < chunk.horizon; ++frame) {
      const double position = wanted.read(chunk.at(frame, line.column));
      valid &= std::isfinite(position) && line.allows(position + start.origin);
      target[frame + 1] = clip(position / line.channel.spacing, -1e15, 1e15);
    }
    return valid;
  }

  bool align(int horizon, Scratch& scratch) const {
    std::vector<std::int32_t>& crowd = scratch.crowd;
    crowd.assign(horizon + 1, 0);
    crowd[1] = crowd[horizon] = count(prices);
    scratch.prices.resize(horizon + 1);
    for (int pass = 0; pass < passes; ++pass) {
      for (size_t at = 0; at < lines.size(); ++at) {
        PointSearch& search = scratch.searches[at];
        for (int time = 1; time <= horizon; ++time) {
          crowd[time] -= search.stated[time];
          scratch.prices[time] = prices[std::min(crowd[time], count(prices) - 1)];
        }
        if (!search.choose(scratch.prices.data())) return false;
        for (int time = 1; time <= horizon; ++time) crowd[time] += search.stated[time];
      }
    }
    return true;
  }

  // Calls visit(frame, position) for each frame; from frame `final` on, the position holds.
  template <class Visit>
  void follow(const Steps& line, const Steps::Start& start, const double* steps, int final,
              int horizon, Visit&& visit) const {
    double reached = 0, move = 0, along = 0, position = 0;
    for (int time = 1, begins = 0, coming = 0; time <= horizon; ++time) {
      if (time > coming) {
        const int last = coming;
        for (coming = time; coming <= horizon && steps[coming - 1] == 0;) ++coming;
        const double cell =
            coming <= horizon ? round_even(steps[coming - 1] / line.channel.spacing) : 0;
        reached += move;
        move = cell - (cell > 0);
        begins = std::max(last, coming - longest);
      }
      if (time <= final) {
        const double share = move * std::max(time - begins, 0) / (coming - begins);
        along = (reached + share) * line.channel.spacing;
      }
      const double cap = time <= final ? line.cap(time - 1) : 0;
      // A segment's speed depends on two points, so the decoder caps it, as at order 2.
      position = line.later_cap == kInfinity ? along : position + clip(along - position, -cap, cap);
      position = clip(position, start.low, start.high);
      visit(time - 1, position);
    }
  }
};

}  // namespace actioncodec2
