// What LZ4, Deflate and zstd all decode to: literals, and matches that repeat earlier bytes. No write leaves
// the output, and no match reaches before it.
//
// A stream can only be parsed in order, and a copy waits long for memory. So matches are noted as they are
// parsed, and then carried out 32 at a time, each by one thread.
#pragma once

#include <algorithm>
#include <array>

#include "cache/warp/input.h"

namespace brickcache::warp {

struct Matches {
  struct alignas(16) Match {
    std::uint32_t to;
    std::uint32_t length;
    std::uint32_t distance;
    std::uint32_t literals;  ///< That come before it, and are still to be copied.
  };
  std::array<Match, kThreads> list;
  std::array<std::uint32_t, kThreads> first_literal;
};

struct Sequence {
  std::uint32_t first_literal;
  std::uint32_t literals;
  std::uint32_t length;
  std::uint32_t distance;
};

class Output {
 public:
  /// `base` is as an `Input`'s.
  BRICKCACHE_WARP Output(std::uint8_t* base, std::uint32_t first, std::uint32_t size, Matches& matches)
      : bytes_(base + first), first_(first), size_(size), matches_(matches) {}

  BRICKCACHE_WARP std::uint32_t size() const { return size_; }
  /// A block's tables take a warp long to build, and a lane has no time limit. No compressor writes more.
  BRICKCACHE_WARP std::uint32_t most_blocks() const { return 64 + room() / 100; }

  BRICKCACHE_WARP std::uint32_t room() const { return size_ - at_; }

  /// Call it after `flush`.
  BRICKCACHE_WARP Input written() const { return {bytes_ - first_, first_, first_ + at_}; }

  // These are false if it does not fit.

  /// Repeats the first `period` bytes.
  BRICKCACHE_WARP bool copy(const std::uint8_t* from, std::uint32_t count, std::uint32_t period = kMaxBytes) {
    if (count > room()) return false;
    copy_together(bytes_ + at_, from, count, period);
    at_ += count;
    return true;
  }

  /// `source` has the literals, and stays the same until a `flush`.
  BRICKCACHE_WARP bool match(const std::uint8_t* source, std::uint32_t first_literal, std::uint32_t literals,
                             std::uint32_t length, std::uint32_t distance) {
    const std::uint32_t to = at_ + literals;
    if (to + length > size_ || distance - 1 >= to) return false;
    if (noted_ == kThreads) flush(source);
    if (leads()) {
      matches_.list[noted_] = {to, length, distance, literals};
      if (literals > 0) matches_.first_literal[noted_] = first_literal;
    }
    at_ = to + length;
    ++noted_;
    return true;
  }

  /// The same for a sequence from each thread, which may be empty. None has more than 2^18 bytes of either
  /// kind. With no `source`, a literal is `first_literal` itself, and a sequence has one or a match.
  BRICKCACHE_WARP bool append(const std::uint8_t* source, PerThread<Sequence>& sequences) {
    PerThread<std::uint32_t> ends{};
    const std::uint32_t matches = vote([&](unsigned i) {
      ends[i] = sequences[i].literals + sequences[i].length;
      return sequences[i].length > 0;
    });
    add_up(ends);
    const std::uint32_t bytes = of_thread(ends, kThreads - 1);
    if (bytes > room()) return false;
    if (noted_ + count_bits(matches) > kThreads) flush(source);
    const std::uint32_t too_far = vote([&](unsigned i) {
      const Sequence& own = sequences[i];
      const std::uint32_t to = at_ + ends[i] - own.length;
      if (source == nullptr && own.literals > 0)
        bytes_[to - 1] = static_cast<std::uint8_t>(own.first_literal);
      if (own.length == 0) return false;
      const unsigned index = noted_ + count_bits(low_bits(matches, i));
      matches_.list[index] = {to, own.length, own.distance, own.literals};
      if (source != nullptr) matches_.first_literal[index] = own.first_literal;
      return own.distance - 1 >= to;
    });
    at_ += bytes;
    noted_ += count_bits(matches);
    return too_far == 0;
  }

  BRICKCACHE_WARP void flush(const std::uint8_t* source) {
    const std::uint32_t all = noted_ == kThreads ? ~0U : low_bits(~0U, noted_);
    noted_ = 0;
    if (source != nullptr) {
      copy_each(all, [&](unsigned i) {
        const Matches::Match& match = matches_.list[i];
        return Copy{bytes_ + match.to - match.literals,
                    match.literals == 0 ? source : source + matches_.first_literal[i], match.literals,
                    kMaxBytes};
      });
    }
    for (std::uint32_t left = all; left != 0;) {
      const std::uint32_t ready = vote([&](unsigned i) { return (left >> i & 1) != 0 && is_ready(i, left); });
      copy_each(ready, [&](unsigned i) {
        const Matches::Match& match = matches_.list[i];
        return Copy{bytes_ + match.to, bytes_ + match.to - match.distance, match.length, match.distance};
      });
      left &= ~ready;
    }
    each([](unsigned /*thread*/) {});
  }

 private:
  static constexpr std::uint32_t kMaxAloneBytes = 24;

  struct Copy {
    std::uint8_t* to;
    const std::uint8_t* from;
    std::uint32_t count;
    std::uint32_t period;
  };

  /// True if its source lies before all matches that are `left`, or in its own literals.
  BRICKCACHE_WARP bool is_ready(unsigned i, std::uint32_t left) const {
    const Matches::Match& match = matches_.list[i];
    const std::uint32_t from = match.to - match.distance;
    if (from + std::min(match.length, match.distance) <= matches_.list[lowest_bit(left)].to) return true;
    return from >= matches_.list[i - 1].to + matches_.list[i - 1].length;
  }

  template <class CopyOf>
  BRICKCACHE_WARP static void copy_each(std::uint32_t chosen, CopyOf copy_of) {
    std::uint32_t long_ones = vote([&](unsigned i) {
      if ((chosen >> i & 1) == 0) return false;
      const Copy copy = copy_of(i);
      if (copy.count <= kMaxAloneBytes) copy_strided<8>(copy, 0, 0, 1, 1);
      return copy.count > kMaxAloneBytes;
    });
    for (; long_ones != 0; long_ones &= long_ones - 1) {
      const Copy copy = copy_of(lowest_bit(long_ones));
      copy_together(copy.to, copy.from, copy.count, copy.period);
    }
  }

  BRICKCACHE_WARP static void copy_together(std::uint8_t* to, const std::uint8_t* from, std::uint32_t count,
                                            std::uint32_t period) {
    each([&](unsigned thread) {
      const bool wraps = period <= kThreads;
      copy_strided<8>({to, from, count, period}, thread, wraps ? thread % period : thread, kThreads,
                      wraps ? kThreads % period : kThreads);
    });
  }

  /// Several loads go out before the first store has to wait for one.
  template <unsigned kAtOnce>
  BRICKCACHE_WARP static void copy_strided(const Copy& copy, std::uint32_t to, std::uint32_t from,
                                           std::uint32_t to_step, std::uint32_t from_step) {
    for (; to < copy.count; to += kAtOnce * to_step) {
      std::array<std::uint8_t, kAtOnce> bytes{};
      BRICKCACHE_UNROLL
      for (unsigned i = 0; i < kAtOnce; ++i) {
        if (to + i * to_step < copy.count) bytes[i] = copy.from[from];
        from += from_step;
        from = std::min(from, from - copy.period);
      }
      BRICKCACHE_UNROLL
      for (unsigned i = 0; i < kAtOnce; ++i) {
        if (to + i * to_step < copy.count) copy.to[to + i * to_step] = bytes[i];
      }
    }
  }

  std::uint8_t* bytes_;
  std::uint32_t first_;
  std::uint32_t size_;
  std::uint32_t at_ = 0;
  unsigned noted_ = 0;
  Matches& matches_;
};

}  // namespace brickcache::warp
