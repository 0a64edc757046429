// The optimisers' step: one pass over each parameter, its gradient and its buffers.

#include "cpu/moves/walk.hpp"
#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/runtime/parallel.hpp"
#include "cpu/simd/packet_math.hpp"

namespace spool::cpu {
namespace {

enum Role : std::uint8_t { value, first, second, gradient, role_count };

template <class T, class Rule>
void update_range(const ParameterUpdate& update, const Rule rule, std::int64_t begin,
                  std::int64_t end) {
  const std::array<const Tensor*, role_count> tensors = {&update.value, &update.first,
                                                         &update.second, &update.gradient};
  const Dims order = memory_order(update.value);
  std::array<Walk, role_count> walks;
  std::array<Block<T>, role_count> buffers;
  std::array<T*, role_count> data{};
  for (std::size_t role = 0; role < role_count; ++role) {
    data[role] = buffers[role].data();
    if (tensors[role]->defined()) {
      walks[role] = Walk(*tensors[role], order);
    } else {
      buffers[role].fill(0);
    }
  }
  for (std::int64_t at = begin; at < end; at += block_size) {
    const std::int64_t size = std::min(block_size, end - at);
    for (std::size_t role = 0; role < role_count; ++role) {
      if (tensors[role]->defined()) data[role] = walks[role].fetch(at, size, buffers[role].data());
    }
    for_each_packet<T>(size, [&, data](std::int64_t i, auto count) {
      for (const T* const stream : data) prepare_to_read(stream + i);
      Packet<T> x = load(data[value] + i, count);
      Packet<T> m = load(data[first] + i, count);
      Packet<T> v = load(data[second] + i, count);
      rule.template apply<T>(x, load(data[gradient] + i, count), m, v);
      store(data[value] + i, x, count);
      store(data[first] + i, m, count);
      store(data[second] + i, v, count);
    });
    for (const Role role : {value, first, second}) {
      if (tensors[role]->defined() && data[role] == buffers[role].data())
        walks[role].write(at, size, dtype_of<T>, data[role]);
    }
  }
}

}  // namespace

template <>
void compute(const kernel::Update& call) {
  const auto& [updates] = call;
  // All parameters are laid end to end, so that threads are woken once and share the work evenly.
  std::int64_t total = 0;
  for (const ParameterUpdate& update : updates) total += update.value.numel();
  parallel_for(total, elements_per_thread, [&](std::int64_t begin, std::int64_t end) {
    std::int64_t start = 0;
    for (const ParameterUpdate& update : updates) {
      const std::int64_t from = std::max<std::int64_t>(begin - start, 0);
      const std::int64_t to = std::min(end - start, update.value.numel());
      start += update.value.numel();
      if (from >= to) continue;
      with_real(update.value.dtype(), [&]<class T>(T) {
        std::visit([&](const auto& rule) { update_range<T>(update, rule, from, to); }, update.rule);
      });
    }
  });
}

}  // namespace spool::cpu
