#pragma once

// SIMD vectors. Eigen picks the widest that the compiler targets, and kernels are written once for
// any width. A packet takes the usual operators, with numbers too, and `?:` chooses lane by lane.

#include <Eigen/Core>
#include <bit>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

namespace spool::cpu {

template <class T>
using Packet = typename Eigen::internal::packet_traits<T>::type;

template <class T>
inline constexpr std::int64_t lanes = Eigen::internal::packet_traits<T>::size;

/// How many packets fit in the processor's registers.
#if defined(EIGEN_VECTORIZE_AVX512) || defined(__aarch64__)
inline constexpr int registers = 32;
#else
inline constexpr int registers = 16;
#endif

/// As a count of lanes: all of them, known at compile time.
struct Full {};

template <class T>
Packet<T> broadcast(T value) {
  return Eigen::internal::pset1<Packet<T>>(value);
}

template <class T>
Packet<T> load(const T* from, Full /*count*/ = {}) {
  return Eigen::internal::ploadu<Packet<T>>(from);
}

template <class T>
void store(T* to, Packet<T> value, Full /*count*/ = {}) {
  Eigen::internal::pstoreu(to, value);
}

/// The first `count` lanes, and zeros. Memory past them is not touched.
template <class T>
Packet<T> load(const T* from, std::int64_t count) {
#ifdef EIGEN_VECTORIZE_AVX512
  if constexpr (std::is_same_v<T, float>) {
    return _mm512_maskz_loadu_ps((1U << count) - 1, from);
  } else {
    return _mm512_maskz_loadu_pd((1U << count) - 1, from);
  }
#elif defined(EIGEN_VECTORIZE_AVX2)
  if constexpr (std::is_same_v<T, float>) {
    return _mm256_maskload_ps(from, _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)),
                                                       _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)));
  } else {
    return _mm256_maskload_pd(
        from, _mm256_cmpgt_epi64(_mm256_set1_epi64x(count), _mm256_setr_epi64x(0, 1, 2, 3)));
  }
#else
  if (count == lanes<T>) return load(from);
  Packet<T> value{};
  for (int i = 0; i < lanes<T>; ++i) value[i] = i < count ? from[i] : 0;
  return value;
#endif
}

template <class T>
void store(T* to, Packet<T> value, std::int64_t count) {
  if (count == lanes<T>) return store(to, value);
#ifdef EIGEN_VECTORIZE_AVX512
  if constexpr (std::is_same_v<T, float>) {
    _mm512_mask_storeu_ps(to, (1U << count) - 1, value);
  } else {
    _mm512_mask_storeu_pd(to, (1U << count) - 1, value);
  }
#else
  // By halves, since a masked store is slow on some processors.
  const auto* from = reinterpret_cast<const T*>(&value);
  for (std::int64_t part = lanes<T> / 2; part > 0; part /= 2) {
    if ((count & part) == 0) continue;
    std::memcpy(to, from, part * sizeof(T));
    to += part;
    from += part;
  }
#endif
}

/// A load that stays one. With no register to spare, g++ would load the packet again for each use.
template <class T, class Count = Full>
Packet<T> load_once(const T* from, Count count = {}) {
  Packet<T> value = load(from, count);
#ifdef EIGEN_VECTORIZE_AVX
  asm("" : "+v"(value));
#endif
  return value;
}

/// Starts to load an address into the L2 cache. It need not exist.
inline void prefetch(std::uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

template <class T>
void prefetch(const T* from, std::int64_t ahead) {
  prefetch(reinterpret_cast<std::uintptr_t>(from) + (ahead * sizeof(T)));
}

/// For a loop that reads in sequence: asks for the memory a page past `from`. The processor's own
/// foresight stops at the end of each page.
inline void prepare_to_read(const void* from) {
  prefetch(reinterpret_cast<std::uintptr_t>(from) + 4096);
}

/// The same for one that writes, which must fetch its lines too.
inline void prepare_to_write(const void* to, std::uintptr_t ahead = 2048) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(to) + ahead),
                     1);
}

/// Calls `visit(start, count)` for each packet of `size` values. Pass `count` to `load` and
/// `store`.
template <class T, class Visit>
[[gnu::always_inline]] inline void for_each_packet(std::int64_t size, const Visit& visit) {
  std::int64_t start = 0;
  for (; start + lanes<T> <= size; start += lanes<T>) visit(start, Full());
  if (start < size) visit(start, size - start);
}

/// The first `count` lanes of `value`, and then those of `rest`.
template <class T>
Packet<T> first_lanes(Packet<T> value, std::int64_t count, Packet<T> rest = Packet<T>()) {
  return Eigen::internal::plset<Packet<T>>(0) < static_cast<T>(count) ? value : rest;
}

/// The sum of `term(start, count)` over the packets from `begin` up to `end`, one after another.
template <class T, class Term>
[[gnu::always_inline]] inline Packet<T> short_sum_of_packets(std::int64_t begin, std::int64_t end,
                                                             const Term& term) {
  Packet<T> total{};
  Packet<T> other{};
  for (; begin + (2 * lanes<T>) <= end; begin += 2 * lanes<T>) {
    total += term(begin, Full());
    other += term(begin + lanes<T>, Full());
  }
  total += other;
  for (; begin + lanes<T> <= end; begin += lanes<T>) total += term(begin, Full());
  if (begin < end) total += first_lanes<T>(term(begin, end - begin), end - begin);
  return total;
}

/// The same by halves, for any length.
template <class T, class Term>
Packet<T> sum_of_packets(std::int64_t begin, std::int64_t end, const Term& term) {
  const std::int64_t packets = (end - begin) / lanes<T>;
  if (packets <= 32) return short_sum_of_packets<T>(begin, end, term);
  const std::int64_t middle = begin + (packets / 2 * lanes<T>);
  return sum_of_packets<T>(begin, middle, term) + sum_of_packets<T>(middle, end, term);
}

/// A square of packets, for `Eigen::internal::ptranspose`.
template <class T>
using Square = Eigen::internal::PacketBlock<Packet<T>, lanes<T>>;

}  // namespace spool::cpu
