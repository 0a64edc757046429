// Copies part of a matrix into the form in which a panel product reads its B. Element (k, j) is
// `data[rows[k] + columns[j]]`.

#pragma once

#include <cstdint>

namespace spool::cpu {

/// Whether each offset is one more than the last.
bool is_run(const std::int64_t* offsets, std::int64_t count);

/// Writes rows of whole packets, padded with zeros.
template <class T>
void pack(const T* data, const std::int64_t* rows, std::int64_t depth, bool rows_are_a_run,
          const std::int64_t* columns, std::int64_t width, T* out);

}  // namespace spool::cpu
