#pragma once

// Reverse-mode differentiation of scalars, whole. It uses nothing of Spool's.

#include <cmath>
#include <cstddef>
#include <functional>
#include <utility>
#include <vector>

namespace scalar {

/// From the gradient of an op's output, the gradient of one of its inputs.
using Rule = std::function<double(double g)>;

struct Input {
  std::size_t position;  ///< Of the entry that made it.
  Rule rule;
};

struct Entry {
  const char* op;
  std::vector<Input> inputs;
};

class Tape;

/// A number that knows its place on a tape.
struct Value {
  double number;
  Tape* tape;
  std::size_t position;
};

class Tape {
 public:
  Value watch(double number) { return record("watch", number, {}); }

  Value record(const char* op, double result, std::vector<Input> inputs) {
    entries.push_back({op, std::move(inputs)});
    return {result, this, entries.size() - 1};
  }

  /// The gradient of `output` with respect to every entry, by position.
  std::vector<double> backward(Value output) const {
    std::vector<double> gradients(entries.size(), 0.0);
    gradients[output.position] = 1;
    for (std::size_t at = output.position + 1; at-- > 0;) {
      for (const Input& input : entries[at].inputs)
        gradients[input.position] += input.rule(gradients[at]);
    }
    return gradients;
  }

  std::vector<Entry> entries;
};

// Each op computes its result, and records a rule for each input. What a rule captures is what the
// tape has to keep.

inline Value operator+(Value a, Value b) {
  const Rule same = [](double g) { return g; };
  return a.tape->record("add", a.number + b.number, {{a.position, same}, {b.position, same}});
}

inline Value operator*(Value a, Value b) {
  const Rule for_a = [b](double g) { return g * b.number; };
  const Rule for_b = [a](double g) { return g * a.number; };
  return a.tape->record("mul", a.number * b.number, {{a.position, for_a}, {b.position, for_b}});
}

inline Value sin(Value x) {
  const Rule rule = [x](double g) { return g * std::cos(x.number); };
  return x.tape->record("sin", std::sin(x.number), {{x.position, rule}});
}

inline Value exp(Value x) {
  const double y = std::exp(x.number);
  return x.tape->record("exp", y, {{x.position, [y](double g) { return g * y; }}});
}

}  // namespace scalar
