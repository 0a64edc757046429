#pragma once

// Jobs whose cost should grow in step with their count.

#include <algorithm>
#include <array>
#include <spool/spool.hpp>

namespace scaling {

using namespace spool;

inline void long_tape(int count, const std::string& /*file*/) {
  Tape tape;
  const Tensor x = tape.watch(ones({4}));
  Tensor y = x;
  for (int i = 0; i < 10 * count; ++i) y = y * x;
  static_cast<void>(tape.backward(sum(y)));
}

inline void long_sequence(int count, const std::string& /*file*/) {
  const nn::LSTM lstm(4, 4);
  Tape tape;
  static_cast<void>(tape.backward(sum(lstm(ones({count, 2, 4})).output)));
}

inline void many_parameters(int count, const std::string& /*file*/) {
  nn::ModuleList layers;
  for (int i = 0; i < count; ++i) layers.append(nn::Linear(1, 1));
  optim::Adam adam(layers);
  Tape tape;
  Tensor y = ones({1});
  for (int i = count; i-- > 0;) y = layers[i](y);
  Gradients gradients;
  gradients += tape.backward(y);
  gradients.clip_norm(1);
  adam.step(gradients);
  gradients.erase(layers.parameters());
  layers.load_state_dict(layers.state_dict());
  adam.load_state_dict(adam.state_dict());
}

inline void many_saved_tensors(int count, const std::string& file) {
  StateDict tensors;
  for (int i = 0; i < count; ++i) tensors[std::to_string(i)] = ones({2});
  io::save(file, tensors);
  static_cast<void>(io::load(file));
}

inline void many_samples(int count, const std::string& /*file*/) {
  data::DataLoader loader(data::TensorDataset(ones({10 * count, 2})),
                          {.batch_size = 8, .shuffle = true});
  while (loader.epoch() == 0) static_cast<void>(loader.next());
}

inline void many_updates(int count, const std::string& /*file*/) {
  Tape tape;
  const Tensor row = tape.watch(ones({1, 64}));
  Tensor state = zeros({count, 64});
  for (int i = 0; i < count; ++i) {
    const Tensor index = arange(i, i + 1);
    const Tensor places = index.unsqueeze(1).expand({1, 64});
    state = scatter(std::move(state), 0, places, row);
    state = scatter_add(std::move(state), 0, places, row);
    state = index_add(std::move(state), 0, index, row);
  }
  static_cast<void>(tape.backward(sum(state)));
}

inline void many_lookups(int count, const std::string& /*file*/) {
  const nn::Embedding table(count, 64);
  Tape tape;
  Tensor total = zeros({1, 64});
  for (int i = 0; i < count; ++i) total += table(arange(i, i + 1));
  static_cast<void>(tape.backward(sum(total)));
}

inline void state_rows(int count, const std::string& /*file*/) {
  Tape tape;
  const Tensor p = tape.watch(full({}, 0.9));
  Tensor state = ones({count, 64});
  for (int i = 1; i < count; ++i) {
    const Tensor last = state.slice(0, i - 1, i);
    state = slice_scatter(std::move(state), p * sin(last), 0, i, i + 1);
  }
  static_cast<void>(tape.backward(sum(state)));
}

inline void many_derivatives(int count, const std::string& /*file*/) {
  Tape tape;
  const Tensor x = tape.watch(ones({4}));
  for (int i = 0; i < count; ++i) static_cast<void>(tape.grad(sum(sin(x + i)), x));
}

inline void many_groups(int count, const std::string& /*file*/) {
  optim::Adam adam({Parameter("w", ones({1}))});
  for (int i = 0; i < count; ++i) adam.add_group({Parameter("w", ones({1}))}, {.lr = 0.1});
}

inline void many_sums(int count, const std::string& /*file*/) {
  const Parameter w("w", ones({4}));
  Gradients total;
  for (int i = 0; i < count; ++i) {
    Tape tape;
    total += tape.backward(sum(w * tape.watch(ones({4}))));
  }
}

struct Job {
  const char* name;
  void (*run)(int count, const std::string& file);
};

constexpr std::array<Job, 11> jobs = {{{"tape length", long_tape},
                                       {"sequence length", long_sequence},
                                       {"parameters", many_parameters},
                                       {"saved tensors", many_saved_tensors},
                                       {"samples", many_samples},
                                       {"state rows", state_rows},
                                       {"tape.grad", many_derivatives},
                                       {"groups", many_groups},
                                       {"gradient sums", many_sums},
                                       {"updates", many_updates},
                                       {"lookups", many_lookups}}};

}  // namespace scaling
