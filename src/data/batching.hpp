#pragma once

#include <span>

#include "spool/data.hpp"

namespace spool::detail {

using Fetch = std::function<Tensors(std::size_t)>;

/// A seed that has nothing to do with those for other `seed`s or `number`s.
std::uint64_t derived_seed(std::uint64_t seed, std::int64_t number);

/// The samples at `indices`, joined and delivered. It gives the same on any thread. Errors cite
/// `where`.
Tensors make_batch(const Fetch& fetch, std::span<const std::int64_t> indices,
                   std::uint64_t epoch_seed, const data::DataLoaderOptions& options,
                   Location where);

}  // namespace spool::detail
