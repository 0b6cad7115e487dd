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

  bool encode(const Input& chunk, Encoding& out) const {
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
      const auto check = [&](int frame, double position) {
        const double action = chunk.at(frame, line.column);
        kept &= checker.keeps(action, checker.wanted.read(action), position);
      };
      const Frames all{0, chunk.horizon, chunk.horizon};
      Walk{line, start}.follow(scratch.steps.data(), all, longest, chunk.horizon, check);
      if (!kept) return false;
    }
    return true;
  }

  int final_frames(const double* steps, int closed, int horizon) const {
    int least = closed;
    for (size_t at = 0; at < lines.size(); ++at, steps += horizon) {
      int last = closed;
      while (last > std::max(closed - longest, 0) && steps[last - 1] == 0) --last;
      least = std::min(least, last);
    }
    return std::max(least, closed + 1 - longest);
  }

  // One column's way along its lines.
  struct Walk {
    const Steps& line;
    Steps::Start start;
    Steps::Writer writer{line, start};
    double reached = 0, move = 0, along = 0, position = 0;
    int begins = 0, coming = 0;

    // Calls visit(frame, position) for each of the frames.
    template <class Visit>
    void follow(const double* steps, Frames frames, int longest, int horizon, Visit&& visit) {
      // A point after this time cannot start its line within these frames.
      const int known = std::min(horizon, frames.stop + longest - 1);
      for (int time = frames.first + 1; time <= frames.stop; ++time) {
        if (time > coming) {
          const int last = coming;
          for (coming = time; coming <= known && steps[coming - 1] == 0;) ++coming;
          const double cell =
              coming <= known ? round_even(steps[coming - 1] / line.channel.spacing) : 0;
          if (coming > known) coming = frames.stop;
          reached += move;
          move = cell - (cell > 0);
          begins = std::max(last, coming - longest);
        }
        if (time <= frames.final) {
          const double share = move * std::max(time - begins, 0) / (coming - begins);
          along = (reached + share) * line.channel.spacing;
        }
        const double cap = time <= frames.final ? line.cap(time - 1) : 0;
        position = line.towards(position, along, cap, start);
        visit(time - 1, position);
      }
    }
  };

  struct Decoding {
    int longest;
    std::vector<Walk> walks;

    Decoding(const Waypoints& kind, const Setting& chunk) : longest(kind.longest) {
      walks.reserve(kind.lines.size());
      for (const Steps& line : kind.lines) walks.push_back({line, line.start_of(chunk)});
    }

    bool write(const double* steps, Frames frames, const Output& chunk) {
      for (Walk& walk : walks) {
        if (walk.start.lunges) return false;
        walk.follow(steps, frames, longest, chunk.horizon, [&](int frame, double position) {
          chunk.at(frame, walk.line.column) = walk.writer.write(position);
        });
        steps += chunk.horizon;
      }
      return true;
    }
  };

 private:
  struct Scratch {
    std::vector<PointSearch> searches;
    std::vector<std::int32_t> crowd, prices;
    std::vector<double> steps;
  };

  static bool read_target(const Steps& line, const Input& chunk, std::vector<double>& target) {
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
};

}  // namespace actioncodec2
