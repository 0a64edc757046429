#pragma once

// Python's pickle format, read as data. A pickle is a program for a stack machine, whose calls are
// what make it dangerous. Here a call is only written down, and nothing is looked up or run.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "io/stream.hpp"

namespace spool::detail {

struct Pickled {
  enum class Kind : std::uint8_t {
    none,
    boolean,
    integer,
    real,
    text,  ///< Also an integer of over 64 bits, in hexadecimal.
    bytes,
    list,        ///< Or a tuple or a set.
    dict,        ///< Its items are keys and values by turns.
    global,      ///< A class or a function, with its module in `text`.
    call,        ///< Of the global in `text`. Its one item is the list of arguments.
    persistent,  ///< Something that lies outside the pickle. Its one item says what.
  };

  Kind kind = Kind::none;
  std::int64_t integer = 0;
  double real = 0;
  std::string text = {};
  std::vector<std::size_t> items = {};  ///< Places in `Pickle::values`. They may form a cycle.
};

struct Pickle {
  std::vector<Pickled> values;
  std::size_t root = 0;
};

/// Reads up to the end of one pickle, of protocol 2 to 5. Python's own containers become lists and
/// dicts. Any other global is shown to `admit`, which may refuse it.
Pickle read_pickle(Stream& stream, const std::function<void(const std::string&)>& admit);

}  // namespace spool::detail
