#pragma once

// The settings of a run. Each has a flag, and a plan chooses those that are not given.

#include <cstdint>
#include <optional>
#include <spool/dtype.hpp>
#include <string>
#include <type_traits>
#include <vector>

#include "model/json.hpp"

namespace spool::segment {

template <template <class> class Field>
struct BasicSettings {
  Field<std::vector<double>> spacing = {};  ///< With x first. Images have none.
  Field<std::string> scaling = {};
  Field<std::string> position = {};
  Field<std::int64_t> stride = {};
  Field<std::int64_t> depth = {};
  Field<std::int64_t> width = {};
  Field<std::vector<std::int64_t>> patch = {};  ///< With x first.
  Field<std::int64_t> batch = {};
  Field<double> rare = {};
  Field<std::vector<double>> class_weights = {};
  Field<std::string> flip = {};
  Field<std::string> rotate = {};
  Field<double> zoom = {};
  Field<double> jitter = {};
  Field<std::int64_t> steps = {};
  Field<std::int64_t> warmup = {};
  Field<std::string> optimizer = {};
  Field<double> lr = {};
  Field<std::int64_t> validate_every = {};
  Field<std::string> precision = {};
  Field<std::uint64_t> seed = {};
};

/// Those that the user gave.
using Choices = BasicSettings<std::optional>;
using Settings = BasicSettings<std::type_identity_t>;

/// Calls `visit` with each setting's flag and help, and its field in each of `settings`.
template <class Visit, class... S>
void for_each_setting(const Visit& visit, S&... s) {
  visit("spacing",
        "The voxel at which a network for volumes works, in millimetres: one side, or X,Y,Z",
        s.spacing...);
  visit("scaling",
        "Scale by each image's own levels, by the set's, by a plain mean and deviation, or as CT",
        s.scaling...);
  visit("position",
        "The axes along which the network is told where a pixel is, such as xy, or none",
        s.position...);
  visit("stride", "1 to work at the images' full size, or 2 or 4 at a half or a quarter of it",
        s.stride...);
  visit("depth", "How often the network halves the size", s.depth...);
  visit("width", "The network's channels at its finest level", s.width...);
  visit("patch", "The side of a training patch, or its sides with x first", s.patch...);
  visit("batch", "The patches in a step", s.batch...);
  visit("rare", "The share of patches that are placed on a class, the rarer the likelier",
        s.rare...);
  visit("class-weights", "Each class's factor in the cross-entropy", s.class_weights...);
  visit("flip", "The axes to flip patches along, such as x or xyz, or none", s.flip...);
  visit("rotate", "xy to give patches quarter turns, or none", s.rotate...);
  visit("zoom", "The most that a patch is enlarged or shrunk, as a factor", s.zoom...);
  visit("jitter", "How far a patch's brightness and contrast are varied", s.jitter...);
  visit("steps", "How many batches to train on", s.steps...);
  visit("warmup", "The steps over which the rate rises", s.warmup...);
  visit("optimizer", "Muon for the inner filters and AdamW for the rest, or AdamW for all",
        s.optimizer...);
  visit("lr", "AdamW's highest learning rate; Muon's is five times that", s.lr...);
  visit("validate-every", "Steps between validations", s.validate_every...);
  visit("precision", "Of the convolutions", s.precision...);
  visit("seed", "Fixes the first weights and the patches", s.seed...);
}

/// By flag, without the dashes.
Json json_of(const Settings& settings);
Json json_of(const Choices& choices);
Settings settings_from(Json json);
/// A value of those as it is written after its flag.
std::string flag_text(const Json& value);

/// That of a `precision`.
inline DType dtype_named(const std::string& precision) {
  if (precision == "float32") return DType::float32;
  return precision == "float16" ? DType::float16 : DType::bfloat16;
}

/// Between "xy" or "none", and the numbers of the axes in order.
std::vector<std::int64_t> axes_in(const std::string& letters, std::size_t axes);
std::string letters_of(const std::vector<std::int64_t>& chosen, std::size_t axes);

}  // namespace spool::segment
