#pragma once

// Weights to start from: a pretrained encoder, or an earlier model.

#include <optional>

#include "training/fingerprint.hpp"

namespace spool::segment {

struct Start {
  /// From the arguments of --encoder and --init, of which at most one is given.
  Start(const std::string& encoder_file, const std::string& model_place);

  /// Gives `model` the weights that fit it. A class that is new starts about as likely as it is
  /// common.
  void give_to(Model& model, const Fingerprint& print) const;

  std::string encoder;  ///< The kind of ResNet, if the network has one.
  std::optional<Description> earlier;
  StateDict weights;
  std::uint64_t hash = 0;  ///< Of the weights. It is 0 with none.
};

}  // namespace spool::segment
