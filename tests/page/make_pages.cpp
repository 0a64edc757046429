// Writes the pages and graphs that browse.py opens, into the current folder.

#include <cstdio>
#include <fstream>
#include <spool/spool.hpp>

#include "unet/unet.hpp"

namespace {

using namespace spool;

void write(const std::string& name, const Tape& tape, const Tensor& loss,
           const std::string& title) {
  std::ofstream(name + ".html") << tape.to_html(loss, {.title = title, .show_source = true});
  std::ofstream(name + ".dot") << tape.to_dot();
}

void fork_page() {
  Tape tape({.training = true});
  const Tensor x = tape.watch(tensor<float>({1, 2, 3, 4}, {2, 2}));
  const Tensor squared = square(x);
  const Tensor tripled = 3 * x;
  write("fork", tape, sum(squared + tripled), "A fork");
}

void unet_page() {
  const unet::UNet net(3, 2, 16, 4);
  const Tape tape({.training = true});
  write("unet", tape, cross_entropy(net(randn({4, 3, 64, 64})), randint(0, 2, {4, 64, 64})),
        "A U-Net");
}

void long_page() {
  Tape tape({.training = true});
  const Tensor w = tape.watch(full({}, 0.5));
  Tensor x = w;
  for (int step = 0; step < 10'000; ++step) x = sin(x + w);
  write("long", tape, x, "A long tape");
}

constexpr const char* markup = R"(</script><img src=x onerror="ran=1"><!-- &amp; \N " })";

struct Marked : nn::Layer {
  nn::Linear& inner = child(markup, nn::Linear(2, 2));
  Tensor forward(Tensor x) const override {
    const auto same = [](const Tensors& in) {
      return CustomResult{in, [](const Tensors& g) { return g; }};
    };
    return custom_op(markup, {inner(x)}, same)[0];  // <b>source</b>
  }
};

void names_page() {
  const Marked net;
  const Tape tape({.training = true});
  write("names", tape, sum(net(ones({2}))), markup);
}

}  // namespace

int main() {
  try {
    fork_page();
    unet_page();
    long_page();
    names_page();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
