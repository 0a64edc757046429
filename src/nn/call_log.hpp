#pragma once

#include <vector>

#include <map>
#include "core/pinned.hpp"
#include "spool/nn/summary.hpp"

namespace spool::detail {

/// While it lives, every call of a layer on this thread adds a row to it.
struct CallLog : private Pinned {
  explicit CallLog(const nn::Module& model);
  ~CallLog();

  std::vector<nn::Summary::Row> rows;
  std::map<const nn::Module*, std::string> names;
  int depth = 0;
  CallLog* outer;
};

std::int64_t count_numbers(const std::vector<Parameter>& parameters);

}  // namespace spool::detail
