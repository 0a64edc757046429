#pragma once

// How kernels read and write tensors. A kernel is a template on an access, which says how many
// neighbouring elements a thread takes at once. `Typed` moves 16 bytes in one instruction, and
// serves dense float32, bfloat16 and float16. `Untyped` takes one element of any dtype, anywhere.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <cstring>

#include "core/convert.hpp"
#include "cuda/launch.hpp"

namespace spool::cuda {

/// Neighbouring elements, or what a thread keeps for each of them.
template <class T, int Width>
struct alignas(sizeof(T) * Width % 16 == 0 ? 16 : alignof(T)) Pack {
  __device__ static Pack of(T value) {
    Pack all;
    for (T& lane : all.lanes) lane = value;
    return all;
  }
  __device__ T& operator[](int i) { return lanes[i]; }
  __device__ const T& operator[](int i) const { return lanes[i]; }

  T lanes[Width];
};

/// A tensor's memory, addressed in elements. Its dtype is a value that all threads branch on alike.
struct Array {
  Array() = default;
  /// An undefined tensor gives an array that is not `present`.
  explicit Array(const Tensor& t)
      : data(t.defined() ? address(t) : nullptr), dtype(t.defined() ? t.dtype() : DType::float32) {}

  [[nodiscard]] SPOOL_SHARED bool present() const { return data != nullptr; }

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

  void* data = nullptr;
  DType dtype = DType::float32;

 private:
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

/// The floats that the first bytes of `words` hold as `Stored`.
template <class Stored, int Width, class Words>
__device__ Pack<float, Width> decoded(const Words& words) {
  Stored stored[Width];
  memcpy(static_cast<void*>(stored), &words, sizeof(stored));
  Pack<float, Width> values;
  for (int i = 0; i < Width; ++i) values[i] = converted<float>(stored[i]);
  return values;
}

/// Writes `values` as `Stored`, in whole words.
template <class Stored, class Word, int Width>
__device__ void store_words(const Array& to, std::int64_t at, const Pack<float, Width>& values) {
  Stored stored[Width];
  for (int i = 0; i < Width; ++i) stored[i] = converted<Stored>(values[i]);
  Word words[sizeof(Stored) * Width / sizeof(Word)];
  memcpy(words, static_cast<const void*>(stored), sizeof(stored));
  auto* next = reinterpret_cast<Word*>(static_cast<Stored*>(to.data) + at);
  for (const Word& word : words) *next++ = word;
}

template <class Stored>
struct Typed {
  using Real = float;
  static constexpr int width = sizeof(uint4) / sizeof(Stored);
  using Values = Pack<float, width>;

  /// Bytes as they came. A thread stops for a load only when it looks at them.
  struct Loaded {
    [[nodiscard]] __device__ Values values() const { return decoded<Stored, width>(words); }
    uint4 words;
  };

  __device__ static Loaded load(const Array& from, std::int64_t at) {
    return {*reinterpret_cast<const uint4*>(static_cast<const Stored*>(from.data) + at)};
  }
  __device__ static void store(const Array& to, std::int64_t at, const Values& values) {
    store_words<Stored, uint4>(to, at, values);
  }
  __device__ static float get(const Array& from, std::int64_t at) {
    return converted<float>(static_cast<const Stored*>(from.data)[at]);
  }
  __device__ static void set(const Array& to, std::int64_t at, float value) {
    static_cast<Stored*>(to.data)[at] = converted<Stored>(value);
  }
};

template <class T>
struct Untyped {
  using Real = T;
  static constexpr int width = 1;
  using Values = Pack<T, 1>;

  struct Loaded {
    [[nodiscard]] __device__ Values values() const { return {{value}}; }
    T value;
  };

  __device__ static Loaded load(const Array& from, std::int64_t at) { return {from.get<T>(at)}; }
  __device__ static void store(const Array& to, std::int64_t at, const Values& values) {
    to.set(at, values[0]);
  }
  __device__ static T get(const Array& from, std::int64_t at) { return from.get<T>(at); }
  __device__ static void set(const Array& to, std::int64_t at, T value) { to.set(at, value); }
};

/// Calls `use(at, values)` for the pack of `array` at each of `offsets`.
template <class Access, class Use>
__device__ void each_pack(Steps offsets, const Array& array, const Use& use) {
  in_flight(
      offsets, [&](std::int64_t at) { return Access::load(array, at); },
      [&](std::int64_t at, const typename Access::Loaded& loaded) { use(at, loaded.values()); });
}

/// The packs at one place of two arrays. The second is zeros if its array is not present.
template <class Access>
struct Both {
  __device__ static Both load(const Array& a, const Array& b, std::int64_t at) {
    return {Access::load(a, at), b.present() ? Access::load(b, at) : typename Access::Loaded{}};
  }

  typename Access::Loaded first;
  typename Access::Loaded second;
};

/// `each_pack` for two arrays: `use(at, values of a, values of b)`.
template <class Access, class Use>
__device__ void each_pack(Steps offsets, const Array& a, const Array& b, const Use& use) {
  in_flight<2>(
      offsets, [&](std::int64_t at) { return Both<Access>::load(a, b, at); },
      [&](std::int64_t at, const Both<Access>& both) {
        use(at, both.first.values(), both.second.values());
      });
}

/// Calls `use(access)` with the best one for floating `arrays` that are read and written in
/// contiguous runs, whose lengths and starts are multiples of `run`. The first sets the dtype.
template <class Use>
void with_access(std::int64_t run, std::span<const Array> arrays, const Use& use) {
  const DType dtype = arrays.front().dtype;
  const auto suits = [&](const Array& a) {
    return !a.present() || (a.dtype == dtype && is_aligned(a.data));
  };
  if (run * element_size(dtype) % sizeof(uint4) == 0 && std::ranges::all_of(arrays, suits)) {
    if (dtype == DType::float32) return use(Typed<float>());
    if (dtype == DType::bfloat16) return use(Typed<__nv_bfloat16>());
    if (dtype == DType::float16) return use(Typed<__half>());
  }
  with_real(dtype, [&]<class T>(T) { use(Untyped<T>()); });
}

template <class... Tensors>
std::array<Array, sizeof...(Tensors)> arrays_of(const Tensors&... tensors) {
  return {Array(tensors)...};
}

}  // namespace spool::cuda
