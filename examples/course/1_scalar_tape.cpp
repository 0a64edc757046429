// Chapter 1 of the course, in docs/course/.

#include "scalar_tape.hpp"

#include "mark.hpp"

namespace {

using scalar::Rule;
using scalar::Value;

void lesson() {
  scalar::Tape tape;
  const Value x = tape.watch(2);
  const Value y = tape.watch(3);
  const Value f = (x * y) + sin(x);

  const std::vector<double> gradients = tape.backward(f);
  for (std::size_t at = 0; at < tape.entries.size(); ++at) {
    std::string inputs;
    for (const auto& input : tape.entries[at].inputs) inputs += fmt::format(" %{}", input.position);
    fmt::print("%{}  {:5}{:6}  gradient {:.4f}\n", at, tape.entries[at].op, inputs, gradients[at]);
  }
}

// Exercise: write the two rules.
Value operator/(Value a, Value b) {
  const double y = a.number / b.number;
  const Rule for_a = [=](double g) { return 0 * g; };
  const Rule for_b = [=](double g) { return 0 * g; };
  return a.tape->record("div", y, {{a.position, for_a}, {b.position, for_b}});
}

// The scalar tape, dressed as one of Spool's ops so that gradcheck can mark it.
spool::CustomResult through_the_scalar_tape(const spool::Tensors& in) {
  scalar::Tape tape;
  const Value x = tape.watch(in[0].item<double>());
  const Value y = tape.watch(in[1].item<double>());
  const Value f = sin(x * y) / (exp(x) + y);
  const auto backward = [x, y, gradients = tape.backward(f)](const spool::Tensors& g) {
    return spool::Tensors{g[0] * gradients[x.position], g[0] * gradients[y.position]};
  };
  return {{spool::full({}, f.number, course::f64)}, backward};
}

void checks() {
  using namespace spool;
  gradcheck([](const Tensors& in) { return custom_op("f", in, through_the_scalar_tape)[0]; },
            {full({}, 0.7, course::f64), full({}, 1.3, course::f64)});
}

}  // namespace

int main() { return course::mark(lesson, checks); }
