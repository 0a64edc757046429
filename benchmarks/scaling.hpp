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

struct Job {
  const char* name;
  void (*run)(int count, const std::string& file);
};

constexpr std::array<Job, 5> jobs = {{{"tape length", long_tape},
                                      {"sequence length", long_sequence},
                                      {"parameters", many_parameters},
                                      {"saved tensors", many_saved_tensors},
                                      {"samples", many_samples}}};

}  // namespace scaling
