#pragma once

// All that changes in training, and the file that keeps it. docs/files.md describes that.

#include <spool/grad_scaler.hpp>
#include <spool/optim/adam.hpp>

#include "report/report.hpp"
#include "training/muon.hpp"
#include "training/plan.hpp"

namespace spool::segment {

/// What a run is, which does not change when it is resumed, and how long it has taken.
struct Record {
  Plan plan;
  std::optional<double> minutes = std::nullopt;
  std::uint64_t data_hash = 0;
  std::uint64_t start_hash = 0;
  /// The flags that name the weights that it started from.
  std::vector<std::string> start_flags = {};
  /// The hash of the finished model that the user has let it replace.
  std::uint64_t replaces = 0;
  /// What its model takes.
  Bands bands = Bands::all;
  std::int64_t channels = 0;
  bool takes_gray = false;
  /// Whether it was begun in format 1, whose runs held out every fifth image, whatever it held.
  bool splits_in_fifths = false;

  double seconds = 0;  ///< Of its sittings so far.
  double train_seconds = 0;
  double wait_seconds = 0;  ///< The part of those spent waiting for a batch.
};

/// The record in a run's file. `data_hash` is 0 for format 1, which has a weaker check.
Record read_record(const std::filesystem::path& file);

void require_same_data(const std::filesystem::path& file, const Record& record,
                       const Dataset& data);

struct Run : Record {
  Run(Record record, const Description& description, Device device);

  void save(const std::filesystem::path& file);
  void load(const std::filesystem::path& file);

  [[nodiscard]] std::int64_t done() const { return std::ssize(losses); }
  /// The last of the best validations, if there has been one.
  [[nodiscard]] std::optional<Validation> best() const;

  Model model;
  optim::AdamW adam;
  std::optional<Muon> muon;
  GradScaler scaler;
  std::vector<double> losses;
  std::vector<Validation> validations;
  StateDict best_weights;
};

}  // namespace spool::segment
