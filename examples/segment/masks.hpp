#pragma once

// Turning the values in masks into classes.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <spool/spool.hpp>
#include <spool/vision.hpp>
#include <string>
#include <vector>

#include "options.hpp"

namespace segment {

using namespace spool;

/// The label of a pixel that counts for nothing.
constexpr std::uint8_t unlabelled = 255;

/// The user's mask values. Class `i` is `values[i]`.
struct Classes {
  std::vector<std::int32_t> values;
  vision::MaskFormat format;

  [[nodiscard]] std::int64_t count() const { return std::ssize(values); }
  /// "255", or "#8429F6" for a colour.
  [[nodiscard]] std::string name(std::int32_t value) const;
  /// uint8 class numbers [H, W] as a mask in the user's own values. What is unlabelled gets
  /// `other`.
  [[nodiscard]] vision::Mask to_mask(const Tensor& labels, std::int32_t other = 0) const;
};

/// One mask, held as small numbers: its distinct values, and each pixel's place among them.
struct MaskFile {
  struct Value {
    std::int32_t value = 0;
    bool is_ignored = false;
    std::int64_t pixels = 0;
    std::int64_t solid = 0;  ///< How many are the corner of a 2x2 block of it.
  };

  MaskFile(const std::filesystem::path& path, const MaskOptions& options);

  /// uint8 [H, W].
  [[nodiscard]] Tensor labels(const Classes& classes) const;

  std::filesystem::path path;
  vision::MaskFormat format;
  bool is_lossy = false;
  std::vector<Value> values;
  Tensor places;
};

/// What all the masks hold.
class Census {
 public:
  /// Restates the masks' values in one format.
  Census(std::vector<MaskFile>& masks, const MaskOptions& options);

  /// A table of the values, with their shares of the pixels.
  void print() const;
  /// Refuses values that seem to be soft edges or object numbers, and fewer than two classes.
  [[nodiscard]] Classes classes() const;

 private:
  struct Row : MaskFile::Value {
    std::int64_t files = 0;
    std::filesystem::path first_file;
  };

  [[nodiscard]] const Row* find_soft_edge(const std::vector<Row>& counted) const;

  std::vector<Row> rows_;
  Classes naming_;
  std::int64_t pixels_ = 0;
  bool trusts_values_;
};

}  // namespace segment
