// The registry of the kinds of primitive, as in quantize/kinds.py.
#pragma once

#include <variant>

#include "levels.hpp"
#include "ramps.hpp"
#include "rotation_ramps.hpp"
#include "rotation_steps.hpp"
#include "steps.hpp"
#include "waypoints.hpp"

namespace actioncodec2 {

template <class... Kinds>
struct Registry {
  using Any = std::variant<Kinds...>;

  static std::vector<std::string> names() { return {Kinds::kName...}; }

  static Any make(const Spec& spec) {
    std::optional<Any> made;
    ((spec.kind == Kinds::kName && (made.emplace(Kinds(spec)), true)) || ...);
    require(made.has_value(), "unknown kind of primitive");
    return std::move(*made);
  }
};

using Kinds = Registry<Steps, Waypoints, Ramps, RotationSteps, RotationRamps, LevelChoice>;

}  // namespace actioncodec2
