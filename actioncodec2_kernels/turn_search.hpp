// Looking ahead for turns that stay at `max_action`, as in quantize/turn_search.py.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "channel.hpp"
#include "so3.hpp"

namespace actioncodec2 {

// The cheapest turns that keep within `radius` of `targets`, or none if no path does.
template <class Corners>
std::vector<so3::Vector> searched_turns(const std::vector<so3::Quaternion>& targets,
                                        Corners&& corners_of, bool left, double radius) {
  constexpr double kStepsToRadius = 6, kUnit = 256;
  struct Link {
    size_t parent;
    so3::Vector turn;
  };
  struct Path {
    so3::Quaternion reached;
    std::int64_t cost;
    Link link;
  };
  std::vector<Path> paths{{so3::kIdentity, 0, {}}};
  std::vector<std::vector<Link>> history;
  for (const so3::Quaternion& wanted : targets) {
    std::map<std::array<int, 3>, Path> cheapest;
    for (size_t parent = 0; parent < paths.size(); ++parent) {
      const Path& path = paths[parent];
      const so3::Vector request = so3::log(so3::between(path.reached, wanted, left));
      if (!std::isfinite(so3::dot(request, request))) return {};
      for (const so3::Vector& turn : corners_of(request)) {
        const so3::Quaternion after = so3::compose(path.reached, so3::exp(turn), left);
        so3::Vector error = so3::log(so3::between(after, wanted, left));
        for (double& part : error) part /= radius;
        const double square = so3::dot(error, error);
        if (!(square <= 1)) continue;
        std::array<int, 3> place;
        for (int axis = 0; axis < 3; ++axis)
          place[axis] = int(round_even(error[axis] * kStepsToRadius));
        const Path next{
            after, path.cost + std::int64_t(round_even(square * kUnit)), {parent, turn}};
        Path& holder = cheapest.try_emplace(place, next).first->second;
        if (next.cost < holder.cost) holder = next;
      }
    }
    if (cheapest.empty()) return {};
    paths.clear();
    history.emplace_back();
    for (const auto& entry : cheapest) {
      paths.push_back(entry.second);
      history.back().push_back(entry.second.link);
    }
  }
  const auto by_cost = [](const Path& a, const Path& b) { return a.cost < b.cost; };
  size_t best = size_t(std::min_element(paths.begin(), paths.end(), by_cost) - paths.begin());
  std::vector<so3::Vector> turns(targets.size());
  for (size_t frame = turns.size(); frame-- > 0;) {
    turns[frame] = history[frame][best].turn;
    best = history[frame][best].parent;
  }
  return turns;
}

}  // namespace actioncodec2
