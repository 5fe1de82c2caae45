// The code in this folder runs on the 32 threads of a GPU's warp, and also on one CPU thread, where it is
// fuzzed. All threads run each function alike and hold the same variables. They part only inside the calls
// below, and only there may they write to memory that another reads.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#ifdef __CUDACC__
#define BRICKCACHE_WARP __device__ __forceinline__
#define BRICKCACHE_UNROLL _Pragma("unroll")
#define BRICKCACHE_NO_UNROLL _Pragma("unroll 1")
#else
#define BRICKCACHE_WARP inline
#define BRICKCACHE_UNROLL
#define BRICKCACHE_NO_UNROLL
#endif

namespace brickcache::warp {

inline constexpr unsigned kThreads = 32;

#ifdef __CUDACC__

BRICKCACHE_WARP bool leads() {
  return threadIdx.x == 0;
}

template <class Work>
BRICKCACHE_WARP void each(Work work) {
  __syncwarp();
  work(threadIdx.x);
  __syncwarp();
}

template <class T>
struct PerThread {
  T own;

  BRICKCACHE_WARP T& operator[](unsigned /*thread*/) { return own; }
};

BRICKCACHE_WARP std::uint32_t of_thread(PerThread<std::uint32_t>& values, unsigned thread) {
  return __shfl_sync(~0U, values.own, thread);
}

BRICKCACHE_WARP void add_up(PerThread<std::uint32_t>& values) {
  for (unsigned step = 1; step < kThreads; step *= 2) {
    const std::uint32_t before = __shfl_up_sync(~0U, values.own, step);
    if (threadIdx.x >= step) values.own += before;
  }
}

BRICKCACHE_WARP void set(PerThread<std::uint32_t>& values, unsigned thread, std::uint32_t value) {
  if (threadIdx.x == thread) values.own = value;
}

BRICKCACHE_WARP void prefetch(const std::uint8_t* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

BRICKCACHE_WARP unsigned count_bits(std::uint32_t bits) {
  return __popc(bits);
}

BRICKCACHE_WARP std::uint32_t sum_of_threads(std::uint32_t own) {
  for (unsigned step = 1; step < kThreads; step *= 2) own += __shfl_xor_sync(~0U, own, step);
  return own;
}

BRICKCACHE_WARP std::uint32_t votes_of_threads(std::uint32_t own) {
  return __ballot_sync(~0U, own != 0);
}

BRICKCACHE_WARP unsigned lowest_bit(std::uint32_t bits) {
  return __ffs(bits) - 1;
}

BRICKCACHE_WARP unsigned highest_bit(std::uint32_t bits) {
  return 31 - __clz(bits);
}

#else

/// True for one thread. What it writes, the others see in the next `each`.
inline bool leads() {
  return true;
}

/// Calls `work(thread)` for each thread. They see all that was written before, but not each other's writes.
template <class Work>
void each(Work work) {
  for (unsigned thread = 0; thread < kThreads; ++thread) work(thread);
}

/// A variable that differs between the threads. Each may index only its own.
template <class T>
using PerThread = std::array<T, kThreads>;

inline std::uint32_t of_thread(PerThread<std::uint32_t>& values, unsigned thread) {
  return values[thread];
}

inline void set(PerThread<std::uint32_t>& values, unsigned thread, std::uint32_t value) {
  values[thread] = value;
}

/// Makes each the sum of itself and those before it.
inline void add_up(PerThread<std::uint32_t>& values) {
  for (unsigned thread = 1; thread < kThreads; ++thread) values[thread] += values[thread - 1];
}

inline void prefetch(const std::uint8_t* /*address*/) {}

inline unsigned count_bits(std::uint32_t bits) {
  return static_cast<unsigned>(std::popcount(bits));
}

// The one thread has gathered these already.
inline std::uint32_t sum_of_threads(std::uint32_t own) {
  return own;
}

inline std::uint32_t votes_of_threads(std::uint32_t own) {
  return own;
}

inline unsigned lowest_bit(std::uint32_t bits) {
  return static_cast<unsigned>(std::countr_zero(bits));
}

inline unsigned highest_bit(std::uint32_t bits) {
  return 31 - static_cast<unsigned>(std::countl_zero(bits));
}

#endif

template <class Work>
BRICKCACHE_WARP void once(Work work) {
  each([&](unsigned thread) {
    if (thread == 0) work();
  });
}

template <class Work>
BRICKCACHE_WARP void for_range(std::uint32_t count, Work work) {
  each([&](unsigned thread) {
    for (std::uint32_t i = thread; i < count; i += kThreads) work(i);
  });
}

/// A bit for each thread for which `test` is true.
template <class Test>
BRICKCACHE_WARP std::uint32_t vote(Test test) {
  std::uint32_t own = 0;
  each([&](unsigned thread) { own |= test(thread) ? 1U << thread : 0; });
  return votes_of_threads(own);
}

template <class Term>
BRICKCACHE_WARP std::uint32_t sum(Term term) {
  std::uint32_t own = 0;
  each([&](unsigned thread) { own += term(thread); });
  return sum_of_threads(own);
}

}  // namespace brickcache::warp
