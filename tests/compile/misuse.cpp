// C++ that would silently do nothing, or read freed memory. check.cmake compiles this file.

#include <spool/spool.hpp>
using namespace spool;

void misuse(Tensor x, const Tensor& v, nn::Linear& layer, Tape& tape) {
  x = sum(x, {.keepdim = true});
  x += v;
  x.select(0, 1) = v;                        // refused
  x.select(0, 1) += v;                       // refused
  x.to(Device::sim());                       // refused
  relu(x);                                   // refused
  layer(x);                                  // refused
  tape.watch(x);                             // refused
  tape.backward(x);                          // refused
  NoGrad{};                                  // refused
  static_cast<void>(relu(x).data<float>());  // refused
  x = sum(x, 1, true);                       // refused
  x.shape()[0] = 1;                          // refused
  x.device() = Device::sim();                // refused
  layer.weight.shape() = Shape(1);           // refused
  layer = nn::Linear(1, 1);                  // refused
  layer.weight = layer.bias;                 // refused
  x = conv2d(x, v, {});
  layer.weight = x;                                // refused
  [[maybe_unused]] const nn::Linear copy = layer;  // refused
}
