#pragma once

#include <set>

#include "distributed/link.hpp"
#include "distributed/transport.hpp"

namespace spool::detail {

struct GroupState {
  GroupState(MPI_Comm communicator, const distributed::GroupOptions& options)
      : link(communicator, options.timeout), bucket_bytes(options.bucket_bytes) {}
  GroupState(const GroupState&) = delete;
  GroupState& operator=(const GroupState&) = delete;
  /// The others hear of it first, since NCCL's end may wait for theirs.
  ~GroupState() { link.leave(); }

  /// A plan's first line for a call that fills buckets.
  [[nodiscard]] std::string with_buckets(const std::string& call) const {
    const bool is_usual = bucket_bytes == distributed::GroupOptions().bucket_bytes;
    return is_usual ? call : call + " with bucket_bytes of " + std::to_string(bucket_bytes);
  }

  Link link;
  Transport transport{link};
  std::int64_t bucket_bytes;
  /// The sets of parameters, by serial number, that were found equal on all ranks.
  std::set<std::vector<std::uint64_t>> compared;
};

}  // namespace spool::detail
