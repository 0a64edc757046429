#pragma once

// Included ahead of every .cu file: the parts of CUDA C++ that the host compiler lacks.

// NOLINTBEGIN(bugprone-reserved-identifier)
#define __host__
#define __device__
#define __global__
#define __grid_constant__
#define __shared__ static  // One block runs at a time.
#define __forceinline__ inline

#include <cuda_runtime.h>

#include <cstdint>
#include <cstring>
#include <functional>
#include <tuple>
#include <utility>
#include <vector>

inline uint3 threadIdx;
inline uint3 blockIdx;
inline dim3 blockDim;
inline dim3 gridDim;

namespace emulator {

void wait_for_block();
std::uint64_t exchange(unsigned lanes, std::uint64_t value, int lane_mask);

struct Launch {
  dim3 grid;
  dim3 block;
  std::function<void()> thread;
  std::size_t parameter_bytes = 0;
  /// The parameters in words of 8 bytes, among which the pointers are found.
  std::vector<std::uintptr_t> words = {};
  /// Words of which some may be padding, and so hold anything.
  std::vector<std::uintptr_t> doubtful_words = {};
};
cudaError_t enqueue(Launch launch, cudaStream_t stream);

/// Padding may hold anything, so without a way to clear it a struct's pointers cannot be found.
#if __has_builtin(__builtin_clear_padding)
constexpr bool sees_pointers_in_structs = true;
#else
constexpr bool sees_pointers_in_structs = false;
#endif

template <class Parameter>
void add_parameter(Launch& launch, Parameter parameter) {
  static_assert(std::is_trivially_copyable_v<Parameter>, "a GPU gets its parameters as bytes");
  constexpr std::size_t bytes = sizeof(Parameter);  // NOLINT(bugprone-sizeof-expression)
  launch.parameter_bytes += (bytes + 7) / 8 * 8;
  if constexpr (alignof(Parameter) >= 8) {
    // g++ 12 clears the wrong bytes after a long array, which only large structs have.
    constexpr bool is_clear =
        std::is_pointer_v<Parameter> || (sees_pointers_in_structs && bytes <= 256);
#if __has_builtin(__builtin_clear_padding)
    if constexpr (is_clear) __builtin_clear_padding(&parameter);
#endif
    std::vector<std::uintptr_t>& words = is_clear ? launch.words : launch.doubtful_words;
    words.resize(words.size() + (bytes / 8));
    std::memcpy(&words[words.size() - (bytes / 8)], static_cast<const void*>(&parameter), bytes);
  }
}

}  // namespace emulator

/// A better match than the runtime's own template, which forgets the parameters' types.
template <class... Parameters>
cudaError_t cudaLaunchKernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, void** arguments,
                             std::size_t /*shared_bytes*/, cudaStream_t stream) {
  const auto copies = [&]<std::size_t... I>(std::index_sequence<I...>) {
    return std::tuple<Parameters...>(*static_cast<Parameters*>(arguments[I])...);
  }(std::index_sequence_for<Parameters...>());
  emulator::Launch launch = {grid, block, [kernel, copies] { std::apply(kernel, copies); }};
  std::apply([&](const auto&... each) { (emulator::add_parameter(launch, each), ...); }, copies);
  return emulator::enqueue(std::move(launch), stream);
}

inline void __syncthreads() { emulator::wait_for_block(); }

template <class Word>
Word __shfl_xor_sync(unsigned lanes, Word value, int lane_mask) {
  static_assert(std::is_integral_v<Word>);
  return static_cast<Word>(emulator::exchange(lanes, value, lane_mask));
}

inline double __dmul_rn(double a, double b) { return a * b; }

// A thread is never interrupted, so these need do nothing special.

inline unsigned long long atomicAdd(unsigned long long* at, unsigned long long value) {
  return std::exchange(*at, *at + value);
}

inline void __threadfence() {}

inline unsigned atomicInc(unsigned* at, unsigned most) {
  return std::exchange(*at, *at >= most ? 0 : *at + 1);
}

inline unsigned long long atomicMax(unsigned long long* at, unsigned long long value) {
  return std::exchange(*at, *at > value ? *at : value);
}
// NOLINTEND(bugprone-reserved-identifier)
