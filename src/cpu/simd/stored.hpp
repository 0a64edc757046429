// The kernels that wait for memory read and write bfloat16 where it lies: a load widens it to a
// packet of float, and a store rounds. Their type `S` is the stored one.

#pragma once

#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/simd/packet.hpp"

namespace spool::cpu {

using BFloat16 = Eigen::bfloat16;

/// The type that arithmetic on an `S` is done in.
template <class S>
using Wide = std::conditional_t<std::is_same_v<S, BFloat16>, float, S>;

// NOLINTBEGIN(modernize-use-using): g++ drops the attribute from an alias.
typedef std::uint32_t FloatBits __attribute__((vector_size(lanes<float> * 4)));
typedef std::uint16_t BFloat16Bits __attribute__((vector_size(lanes<float> * 2)));
// NOLINTEND(modernize-use-using)

inline Packet<float> load(const BFloat16* from, std::int64_t count) {
#if defined(__AVX512BW__) && defined(__AVX512VL__)
  const auto bits = std::bit_cast<FloatBits>(
      _mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16((1U << count) - 1, from)));
#else
  BFloat16Bits narrow{};
  std::memcpy(&narrow, from, count * sizeof(BFloat16));
  const auto bits = __builtin_convertvector(narrow, FloatBits);
#endif
  return std::bit_cast<Packet<float>>(bits << 16U);
}

/// The upper half of each lane is the nearest bfloat16, or the even one of two.
inline FloatBits nearest_bfloat16(Packet<float> value) {
  const auto bits = std::bit_cast<FloatBits>(value);
  return value != value ? bits | 0x400000U : bits + 0x7FFFU + ((bits >> 16U) & 1U);
}

inline void store(BFloat16* to, Packet<float> value, std::int64_t count) {
  const FloatBits bits = nearest_bfloat16(value) >> 16U;
#if defined(__AVX512BW__) && defined(__AVX512VL__)
  _mm256_mask_storeu_epi16(to, (1U << count) - 1,
                           _mm512_cvtepi32_epi16(std::bit_cast<__m512i>(bits)));
#else
  const auto narrow = __builtin_convertvector(bits, BFloat16Bits);
  std::memcpy(static_cast<void*>(to), &narrow, count * sizeof(BFloat16));
#endif
}

inline Packet<float> load(const BFloat16* from, Full /*count*/ = {}) {
  return load(from, lanes<float>);
}
inline void store(BFloat16* to, Packet<float> value, Full /*count*/ = {}) {
  store(to, value, lanes<float>);
}

/// What a store to an `S` and a load would give.
template <class S>
Packet<Wide<S>> as_stored(Packet<Wide<S>> value) {
  if constexpr (std::is_same_v<S, BFloat16>)
    return std::bit_cast<Packet<float>>(nearest_bfloat16(value) & 0xFFFF0000U);
  return value;
}

/// The dtype in which these kernels take a `dtype`.
inline DType stored_type(DType dtype) {
  return dtype == DType::bfloat16 ? dtype : arithmetic_type(dtype);
}

/// `with_real` and `produce` for them.
void with_stored(DType dtype, const auto& kernel) {
  dtype == DType::bfloat16 ? kernel(BFloat16()) : with_real(dtype, kernel);
}
void produce_stored(const Tensor& out, const auto& write) {
  out.dtype() == DType::bfloat16&& out.numel() > 0 ? write(BFloat16(), out) : produce(out, write);
}

}  // namespace spool::cpu
