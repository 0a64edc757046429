// Exports a model, and runs the file at another batch size.

#include <spool/onnx.hpp>
#include <spool/spool.hpp>

int main() {
  using namespace spool;
  const nn::Linear net(3, 2);
  onnx::save("net.onnx", net, {zeros({1, 3})});
  const Tensor x = randn({5, 3});
  return amax(abs(onnx::load("net.onnx")({x})[0] - net(x))).item<double>() < 1e-6 ? 0 : 1;
}
