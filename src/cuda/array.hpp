#pragma once

// How kernels read and write tensors. The dtype is a value and not a template argument: all threads
// take the same branch on it, which costs little beside the memory access, and a kernel is compiled
// once for each type that it computes in and not for each mix of dtypes.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

#include "core/convert.hpp"
#include "cuda/launch.hpp"

namespace spool::cuda {

constexpr int pack_size = 4;

/// Neighbouring elements, aligned so that they move in one instruction.
template <class T>
struct alignas(sizeof(T) * pack_size > 16 ? 16 : sizeof(T) * pack_size) Pack {
  T lanes[pack_size];

  __device__ T& operator[](int i) { return lanes[i]; }
  __device__ const T& operator[](int i) const { return lanes[i]; }
};

template <class T>
__device__ Pack<T> pack_of(T value) {
  return {{value, value, value, value}};
}

/// How many elements the pack has that starts at `start` of `size`.
__device__ inline int lanes_from(std::int64_t start, std::int64_t size) {
  return size - start < pack_size ? static_cast<int>(size - start) : pack_size;
}

/// A tensor's memory, addressed in elements.
struct Array {
  Array() = default;
  __device__ Array(void* data, DType dtype) : data(data), dtype(dtype) {}
  /// An undefined tensor gives an array that is not `present`.
  explicit Array(const Tensor& t)
      : data(t.defined() ? address(t) : nullptr), dtype(t.defined() ? t.dtype() : DType::float32) {}

  [[nodiscard]] __device__ bool present() const { return data != nullptr; }

  template <class T>
  [[nodiscard]] __device__ T get(std::int64_t at) const {
    T value{};
    visit([&](auto* first) { value = converted<T>(first[at]); });
    return value;
  }

  template <class T>
  __device__ void set(std::int64_t at, T value) const {
    visit([&]<class Stored>(Stored* first) { first[at] = converted<Stored>(value); });
  }

  /// `count` elements that are `stride` apart, and then zeros.
  template <class T>
  [[nodiscard]] __device__ Pack<T> load(std::int64_t at, int count, std::int64_t stride = 1) const {
    Pack<T> values{};
    visit([&]<class Stored>(Stored* first) {
      if (is_whole(first + at, count, stride)) {
        const Pack<Stored> stored = *reinterpret_cast<const Pack<Stored>*>(first + at);
        for (int i = 0; i < pack_size; ++i) values[i] = converted<T>(stored[i]);
        return;
      }
      for (int i = 0; i < pack_size; ++i) {
        if (i < count) values[i] = converted<T>(first[at + (i * stride)]);
      }
    });
    return values;
  }

  template <class T>
  __device__ void store(std::int64_t at, const Pack<T>& values, int count,
                        std::int64_t stride = 1) const {
    visit([&]<class Stored>(Stored* first) {
      Pack<Stored> stored;
      for (int i = 0; i < pack_size; ++i) stored[i] = converted<Stored>(values[i]);
      if (is_whole(first + at, count, stride)) {
        *reinterpret_cast<Pack<Stored>*>(first + at) = stored;
        return;
      }
      for (int i = 0; i < pack_size; ++i) {
        if (i < count) first[at + (i * stride)] = stored[i];
      }
    });
  }

  void* data = nullptr;
  DType dtype = DType::float32;

 private:
  template <class Stored>
  __device__ static bool is_whole(const Stored* first, int count, std::int64_t stride) {
    return count == pack_size && stride == 1 &&
           reinterpret_cast<std::uintptr_t>(first) % alignof(Pack<Stored>) == 0;
  }

  /// Calls `use` with a pointer of the stored type.
  template <class Use>
  __device__ void visit(const Use& use) const {
    if (dtype == DType::float32) return use(static_cast<float*>(data));
    switch (dtype) {
      case DType::boolean: return use(static_cast<bool*>(data));
      case DType::uint8: return use(static_cast<std::uint8_t*>(data));
      case DType::int32: return use(static_cast<std::int32_t*>(data));
      case DType::int64: return use(static_cast<std::int64_t*>(data));
      case DType::float16: return use(static_cast<__half*>(data));
      case DType::bfloat16: return use(static_cast<__nv_bfloat16*>(data));
      default: return use(static_cast<double*>(data));
    }
  }
};

}  // namespace spool::cuda
