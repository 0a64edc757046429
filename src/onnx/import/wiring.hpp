#pragma once

// What is worked out once about a graph, from how its nodes are joined.

#include "onnx/import/program.hpp"

namespace spool::detail {

/// The mark of a `Constant` node's value, beside those of types.hpp.
constexpr const char* constant_mark = "constant";

struct Initializer {
  ValueId id;  ///< 0 once an instruction makes it instead.
  std::string name;
  std::string mark;
  Tensor value;
  std::optional<std::size_t> original = std::nullopt;  ///< An earlier one with the same value.
  std::optional<bool> is_learned = std::nullopt;       ///< If its exporter has said.
};

/// Puts each instruction after those that it reads from. If there is a cycle, it returns one that
/// could not be placed.
const Instruction* put_in_order(Program& program);

/// Makes each initialiser a constant, or else adds it to `weights`.
void place_initializers(Program& program, std::vector<Initializer>& initializers,
                        std::vector<Weight>& weights);

/// Drops the instructions that lead to no output, and finds known values and last uses.
void plan_run(Program& program);

}  // namespace spool::detail
