// Chapter 6 of the course, in docs/course/.

#include <stdexcept>

#include "mark.hpp"

namespace {

using namespace spool;

/// A model of a GPU's stream. A kernel only says whether its assert held.
class Stream {
 public:
  void launch(std::function<bool()> kernel) { queue_.push_back(std::move(kernel)); }

  void synchronize() {
    for (const auto& kernel : std::exchange(queue_, {})) is_broken_ = is_broken_ || !kernel();
    if (is_broken_) throw std::runtime_error("device-side assert triggered");
  }

 private:
  std::vector<std::function<bool()>> queue_;
  bool is_broken_ = false;
};

void attempt(const char* name, const std::function<void()>& call) {
  try {
    call();
    fmt::print("{} returns\n", name);
  } catch (const std::exception& error) {
    fmt::print("{} throws {}\n", name, error.what());
  }
}

void lesson() {
  Stream stream;
  int label = 255;
  const auto loss = [&] { stream.launch([label] { return label < 2; }); };
  attempt("loss with label 255", loss);
  attempt("backward", [&] { stream.launch([] { return true; }); });
  attempt("printing the loss", [&] { stream.synchronize(); });
  label = 1;
  attempt("loss with label 1", loss);
  attempt("printing the loss", [&] { stream.synchronize(); });

  const Device device = cuda::is_available() ? Device::cuda() : Device::sim();
  const Tensor logits = randn({3, 2}, {.device = device});
  const Tensor labels = tensor<std::int64_t>({0, 255, 1}, {3}).to(device);
  attempt("\nWith label 255, Spool", [&] { static_cast<void>(cross_entropy(logits, labels)); });
  attempt("With label 1, Spool",
          [&] { static_cast<void>(cross_entropy(logits, minimum(labels, 1))); });
}

// Exercise: this passes on the CPU, and fails on any other device.
Tensor ramp(const Tensor& x) {
  return custom_op("ramp", {x}, [](const Tensors& in) {
    const Tensor factors = arange(in[0].numel(), {.dtype = in[0].dtype()});
    const auto backward = [factors](const Tensors& g) { return Tensors{g[0] * factors}; };
    return CustomResult{{in[0] * factors}, backward};
  })[0];
}

void checks() {
  for (const Device device : {Device::cpu(), Device::sim(), Device::best()})
    gradcheck(ramp, randn({4}, {DType::float64, device}));
}

}  // namespace

int main() { return course::mark(lesson, checks); }
