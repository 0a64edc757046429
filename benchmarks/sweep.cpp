// Spool's side of sweep.py. For each line of input, a case as in sweep.txt, it prints the
// milliseconds of the forward pass and of both passes, and the result's shape.

#include <cstdio>
#include <iostream>
#include <map>
#include <spool/spool.hpp>
#include <sstream>

#include "timing.hpp"

using namespace spool;

namespace {

struct Case {
  explicit Case(const std::string& line) {
    std::istringstream words(line);
    words >> op;
    for (std::string word; words >> word;) {
      if (const std::size_t equals = word.find('='); equals != std::string::npos) {
        options[word.substr(0, equals)] = word.substr(equals + 1);
        continue;
      }
      std::ranges::replace(word, 'x', ' ');
      std::istringstream sizes(word);
      Shape shape;
      for (std::int64_t size = 0; sizes >> size;) shape.push_back(size);
      inputs.push_back(randn(shape));
    }
  }

  [[nodiscard]] std::int64_t get(const std::string& name, std::int64_t otherwise = 0) const {
    return options.contains(name) ? std::stoll(options.at(name)) : otherwise;
  }

  std::string op;
  Tensors inputs;
  std::map<std::string, std::string> options;
};

/// The positions or labels that a case needs, if any.
Tensor index_for(const Case& c) {
  const Tensor& x = c.inputs.front();
  const std::int64_t dim = c.get("dim");
  Shape shape = x.shape();
  shape[dim] = c.get("count");
  if (c.op == "gather") return randint(0, x.size(dim), shape);
  if (c.op.starts_with("scatter")) return randint(0, x.size(dim), c.inputs[1].shape());
  if (c.op == "index_add") return randint(0, x.size(dim), {c.inputs[1].size(dim)});
  if (c.op == "cross_entropy") return randint(0, x.size(1), x.select(1, 0).shape());
  return randint(0, x.size(dim), {shape[dim]});
}

using Function = std::function<Tensor(const Tensors&)>;

Function function_for(const Case& c) {
  const std::int64_t dim = c.get("dim");
  const std::int64_t stride = c.get("stride", 1);
  const std::int64_t padding = c.get("padding");
  const std::int64_t groups = c.get("groups", 1);
  const std::int64_t kernel = c.get("kernel");
  const ConvOptions conv = {stride, padding, c.get("dilation", 1), groups};
  const bool causal = c.get("causal") != 0;
  const Tensor index = index_for(c);
  Dims order;
  if (c.options.contains("order")) {
    for (const char digit : c.options.at("order")) order.push_back(digit - '0');
  }
  using X = const Tensors&;
  const std::map<std::string, Function> all = {
      {"conv",
       [=](X x) {
         if (x[0].dim() == 3) return conv1d(x[0], x[1], {}, conv);
         return x[0].dim() == 4 ? conv2d(x[0], x[1], {}, conv) : conv3d(x[0], x[1], {}, conv);
       }},
      {"conv_transpose", [=](X x) { return conv_transpose2d(x[0], x[1], {}, {stride, padding}); }},
      {"matmul", [](X x) { return matmul(x[0], x[1]); }},
      {"linear", [](X x) { return linear(x[0], x[1], x[2]); }},
      {"sum", [=](X x) { return sum(x[0], dim); }},
      {"mean", [=](X x) { return mean(x[0], dim); }},
      {"amax", [=](X x) { return amax(x[0], dim); }},
      {"argmax", [=](X x) { return argmax(x[0], dim); }},
      {"var", [=](X x) { return var(x[0], dim); }},
      {"logsumexp", [=](X x) { return logsumexp(x[0], dim); }},
      {"cumsum", [=](X x) { return cumsum(x[0], dim); }},
      {"softmax", [=](X x) { return softmax(x[0], dim); }},
      {"log_softmax", [=](X x) { return log_softmax(x[0], dim); }},
      {"cross_entropy", [=](X x) { return cross_entropy(x[0], index); }},
      {"add", [](X x) { return x[0] + x[1]; }},
      {"mul", [](X x) { return x[0] * x[1]; }},
      {"div", [](X x) { return x[0] / x[1]; }},
      {"gelu", [](X x) { return gelu(x[0]); }},
      {"tanh", [](X x) { return tanh(x[0]); }},
      {"sigmoid", [](X x) { return sigmoid(x[0]); }},
      {"leaky_relu", [](X x) { return leaky_relu(x[0]); }},
      {"pow", [](X x) { return pow(x[0], 3); }},
      {"dropout", [](X x) { return dropout(x[0], {.p = 0.1, .training = true}); }},
      {"permute", [=](X x) { return x[0].permute(order).contiguous(); }},
      {"cat", [=](X x) { return cat(x, dim); }},
      {"gather", [=](X x) { return gather(x[0], dim, index); }},
      {"scatter", [=](X x) { return scatter(x[0], dim, index, x[1]); }},
      {"scatter_add", [=](X x) { return scatter_add(x[0], dim, index, x[1]); }},
      {"index_select", [=](X x) { return index_select(x[0], dim, index); }},
      {"index_add", [=](X x) { return index_add(x[0], dim, index, x[1]); }},
      {"embedding", [=](X x) { return embedding(index, x[0]); }},
      {"max_pool", [=](X x) { return max_pool2d(x[0], kernel, {stride, padding}); }},
      {"avg_pool", [=](X x) { return avg_pool2d(x[0], kernel, {stride, padding}); }},
      {"bilinear",
       [](X x) {
         return interpolate(x[0], {.scale_factor = 2, .mode = InterpolationMode::bilinear});
       }},
      {"batch_norm", [](X x) { return batch_norm(x[0], {}, {}, x[1], x[2], {.training = true}); }},
      {"layer_norm", [](X x) { return layer_norm(x[0], x[1].shape(), x[1], x[2]); }},
      {"group_norm", [=](X x) { return group_norm(x[0], groups, x[1], x[2]); }},
      {"attention",
       [=](X x) { return scaled_dot_product_attention(x[0], x[1], x[2], {.is_causal = causal}); }}};
  if (!all.contains(c.op)) throw std::invalid_argument("there is no op named " + c.op);
  return all.at(c.op);
}

/// `t` with these of its dims innermost in memory.
Tensor with_inside(const Tensor& t, const Dims& inner) {
  Dims order;
  for (std::int64_t d = 0; d < t.dim(); ++d) {
    if (std::ranges::find(inner, d) == inner.end()) order.push_back(d);
  }
  for (const std::int64_t d : inner) order.push_back(d);
  Dims back = order;
  for (std::int64_t d = 0; d < t.dim(); ++d) back[order[d]] = d;
  return t.permute(order).contiguous().permute(back);
}

void measure(Case c) {
  set_num_threads(static_cast<int>(c.get("threads", 1)));
  const double seconds = static_cast<double>(c.get("ms", 100)) / 1000;
  if (c.get("channels_last") != 0) {  // As the layers before it, and its own, would leave them.
    c.inputs[0] = with_inside(c.inputs[0], 1);
    if (c.op.starts_with("conv")) c.inputs[1] = with_inside(c.inputs[1], {1, 0});
  }
  const Function f = function_for(c);
  const Tensor result = f(c.inputs);
  const double forward = benchmark::median_ms(seconds, [&] { return f(c.inputs); });
  double both = 0;
  if (is_floating_point(result.dtype())) {
    const Tensor seed = result + 1;
    both = benchmark::median_ms(seconds, [&] {
      Tape tape;
      Tensors watched;
      for (const Tensor& input : c.inputs) watched.push_back(tape.watch(input));
      return tape.backward(f(watched), {.seed = seed});
    });
  }
  fmt::print("[{}, {}, {}]\n", forward, both, result.shape());
  std::fflush(stdout);
}

}  // namespace

int main() {
  try {
    for (std::string line; std::getline(std::cin, line);) measure(Case(line));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "sweep: %s\n", error.what());
    return 1;
  }
}
