// The twin of examples/first_program.cpp, on libtorch.

#include <torch/torch.h>

struct Net : torch::nn::Module {
  torch::nn::Conv2d conv =
      register_module("conv", torch::nn::Conv2d(torch::nn::Conv2dOptions(3, 16, 3).padding(1)));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(16, 10));

  torch::Tensor forward(const torch::Tensor& x) { return head(torch::relu(conv(x)).mean({2, 3})); }
};

int main() {
  torch::manual_seed(0);
  const torch::Device device = torch::cuda::is_available() ? torch::kCUDA : torch::kCPU;
  const auto net = std::make_shared<Net>();
  net->to(device);
  torch::optim::Adam adam(net->parameters(), torch::optim::AdamOptions(1e-3));
  const torch::Tensor images = torch::randn({8, 3, 32, 32}, device);
  const torch::Tensor labels =
      torch::randint(0, 10, {8}, torch::dtype(torch::kInt64).device(device));

  for (int step = 0; step < 100; ++step) {
    adam.zero_grad();
    torch::nn::functional::cross_entropy(net->forward(images), labels).backward();
    adam.step();
  }
  torch::save(net, "net.pt");
}
