// The two entropy codes of zstd (RFC 8878, section 4): FSE for sequences, and Huffman for literals.
#pragma once

#include <array>

#include "cache/warp/input.h"

namespace brickcache::warp {

/// Reads from the end of a stream to its start.
struct BackwardBits {
  Input in;
  std::uint32_t bit = 0;

  /// False unless its last byte has the bit that marks the end.
  BRICKCACHE_WARP bool start() {
    if (in.at >= in.end || in.base[in.end - 1] == 0) return false;
    bit = 8 * (in.end - 1) + highest_bit(in.base[in.end - 1]);
    return true;
  }

  BRICKCACHE_WARP bool has(std::uint32_t count) const { return bit >= 8 * in.at + count; }
  BRICKCACHE_WARP bool used_up() const { return bit == 8 * in.at; }

  /// Fewer than 32, that it has.
  BRICKCACHE_WARP std::uint32_t take(unsigned count) {
    bit -= count;
    return low_bits(in.bits(bit), count);
  }
};

struct FseState {
  std::uint32_t word;

  BRICKCACHE_WARP unsigned extra_bits() const { return word & 31; }  ///< That follow its symbol.
  BRICKCACHE_WARP unsigned next_bits() const { return word >> 8 & 15; }
  BRICKCACHE_WARP unsigned symbol() const { return word >> 16 & 63; }
  BRICKCACHE_WARP std::uint32_t next_base() const { return word >> 22; }
};

/// How often each symbol stands in a table; -1 is once, at the table's end.
using FseCounts = std::array<std::int16_t, 64>;

template <unsigned kMaxBits>
struct FseTable {
  std::array<FseState, 1 << kMaxBits> states;
  unsigned bits;

  /// The counts must add up to the table's size. It uses them up.
  template <class ExtraBits>
  BRICKCACHE_WARP void build(FseCounts& counts, unsigned symbols, unsigned table_bits, ExtraBits extra_bits) {
    once([&] {
      bits = table_bits;
      const std::uint32_t size = 1 << table_bits;
      std::uint32_t end = size;
      for (unsigned symbol = 0; symbol < symbols; ++symbol) {
        if (counts[symbol] < 0) states[--end].word = symbol;
      }
      for (std::uint32_t symbol = 0, at = 0; symbol < symbols; ++symbol) {
        for (int left = counts[symbol]; left > 0; --left) {
          states[at].word = symbol;
          do at = (at + size / 2 + size / 8 + 3) & (size - 1);
          while (at >= end);
        }
      }
    });
    for_range(1 << table_bits, [&](std::uint32_t i) { states[i].word |= extra_bits(states[i].word) << 8; });
    once([&] {
      for (std::uint32_t i = 0; i < 1U << table_bits; ++i) {
        const unsigned symbol = states[i].word & 255;
        const auto rank = static_cast<std::uint32_t>(counts[symbol] < 0 ? 1 : counts[symbol]++);
        const unsigned next_bits = table_bits - highest_bit(rank);
        states[i].word = ((rank << next_bits) - (1 << table_bits)) << 22 | symbol << 16 | next_bits << 8 |
                         states[i].word >> 8;
      }
    });
  }

  template <class ExtraBits>
  BRICKCACHE_WARP bool read(Input& in, FseCounts& counts, unsigned most_symbols, ExtraBits extra_bits) {
    if (!in.has(1)) return false;
    std::uint32_t bit = 8 * in.at + 4;
    const unsigned table_bits = 5 + (in.base[in.at] & 15);
    if (table_bits > kMaxBits) return false;
    for_range(64, [&](std::uint32_t i) { counts[i] = 0; });
    unsigned symbols = 0;
    for (std::uint32_t left = 1 << table_bits; left > 0;) {
      if (symbols >= most_symbols || bit > 8 * in.end) return false;
      // A value from 0 to left + 1. The lowest ones take a bit less.
      const unsigned short_bits = highest_bit(left + 1);
      const std::uint32_t short_values = (2 << short_bits) - 2 - left;
      std::uint32_t value = low_bits(in.bits(bit), short_bits + 1);
      const bool is_short = low_bits(value, short_bits) < short_values;
      value = is_short                   ? low_bits(value, short_bits)
              : value >> short_bits != 0 ? value - short_values
                                         : value;
      bit += short_bits + (is_short ? 0 : 1);
      left -= value == 0 ? 1 : value - 1;
      if (leads()) counts[symbols] = static_cast<std::int16_t>(value - 1);
      ++symbols;
      for (std::uint32_t zeros = value == 1 ? 3 : 0; zeros == 3 && symbols < most_symbols; bit += 2) {
        zeros = in.bits(bit) & 3;
        symbols += zeros;
      }
    }
    in.at = (bit + 7) / 8;
    if (!in.has(0)) return false;
    build(counts, symbols, table_bits, extra_bits);
    return true;
  }
};

class HuffmanTable {
 public:
  BRICKCACHE_WARP bool read(Input& in, FseCounts& counts) {
    if (!in.has(1)) return false;
    const std::uint32_t head = in.take(1);
    unsigned symbols = head - 127;
    const std::uint32_t bytes = head < 128 ? head : (symbols + 1) / 2;
    if (!in.has(bytes)) return false;
    if (head >= 128) {
      for_range(symbols,
                [&](std::uint32_t i) { weights_[i] = in.base[in.at + i / 2] >> (i % 2 == 0 ? 4 : 0) & 15; });
    } else if (!read_coded_weights({in.base, in.at, in.at + bytes}, counts, symbols)) {
      return false;
    }
    in.at += bytes;
    return build(symbols);
  }

  /// Each thread may decode a stream of its own.
  BRICKCACHE_WARP bool decode(const Input& in, std::uint8_t* out, std::uint32_t count) const {
    BackwardBits stream{in};
    if (!stream.start()) return false;
    // It looks past the stream's start, into the frame's headers.
    const unsigned shift = 32 - bits_;
    for (std::uint32_t i = 0; i < count; i += 2) {
      if (!stream.has(1)) return false;
      const std::uint32_t bits = in.bits(stream.bit - 32);
      const unsigned first = table_[bits >> shift];
      const unsigned second = table_[bits << (first & 15) >> shift];
      out[i] = static_cast<std::uint8_t>(first >> 8);
      stream.bit -= first & 15;
      if (i + 1 == count) break;
      out[i + 1] = static_cast<std::uint8_t>(second >> 8);
      stream.bit -= second & 15;
    }
    return stream.used_up();
  }

 private:
  static constexpr unsigned kMaxBits = 11;

  /// Two states take turns, until one finds too few bits.
  BRICKCACHE_WARP bool read_coded_weights(Input in, FseCounts& counts, unsigned& symbols) {
    if (!of_weights_.read(in, counts, kMaxBits + 1, [](unsigned /*symbol*/) { return 0U; })) return false;
    BackwardBits stream{in};
    if (!stream.start() || !stream.has(2 * of_weights_.bits)) return false;
    FseState state = of_weights_.states[stream.take(of_weights_.bits)];
    FseState other = of_weights_.states[stream.take(of_weights_.bits)];
    for (symbols = 2; symbols <= 255; ++symbols) {
      if (leads()) {
        weights_[symbols - 2] = static_cast<std::uint8_t>(state.symbol());
        weights_[symbols - 1] = static_cast<std::uint8_t>(other.symbol());
      }
      if (!stream.has(state.next_bits())) return true;
      const FseState next = of_weights_.states[state.next_base() + stream.take(state.next_bits())];
      state = other;
      other = next;
    }
    return false;
  }

  template <class Term>
  BRICKCACHE_WARP std::uint32_t sum_over_weights(unsigned symbols, Term term) const {
    return sum([&](unsigned thread) {
      std::uint32_t own = 0;
      for (unsigned i = thread; i < symbols; i += kThreads) own += term(weights_[i]);
      return own;
    });
  }

  /// One more symbol takes the rest of the table.
  BRICKCACHE_WARP bool build(unsigned symbols) {
    const std::uint32_t taken = sum_over_weights(symbols, [](unsigned weight) { return 1U << weight >> 1; });
    if (taken == 0 || taken >= 1 << kMaxBits) return false;
    const unsigned bits = highest_bit(taken) + 1;
    const std::uint32_t rest = (1 << bits) - taken;
    if ((rest & (rest - 1)) != 0) return false;
    once([&] {
      bits_ = bits;
      weights_[symbols] = static_cast<std::uint8_t>(highest_bit(rest) + 1);
    });
    ++symbols;
    if (sum_over_weights(symbols, [](unsigned weight) { return weight == 1 ? 1U : 0U; }) == 0) return false;
    for_range(bits, [&](std::uint32_t lighter) {
      std::uint32_t at = 0;
      for (unsigned i = 0; i < symbols; ++i) at += weights_[i] <= lighter ? 1U << weights_[i] >> 1 : 0;
      for (unsigned i = 0; i < symbols; ++i) {
        if (weights_[i] != lighter + 1) continue;
        starts_[i] = static_cast<std::uint16_t>(at);
        at += 1 << lighter;
      }
    });
    for_range(symbols, [&](std::uint32_t i) {
      const unsigned weight = weights_[i];
      for (unsigned each = 0; each < 1U << weight >> 1; ++each)
        table_[starts_[i] + each] = static_cast<std::uint16_t>(i << 8 | (bits + 1 - weight));
    });
    return true;
  }

  std::array<std::uint16_t, 1 << kMaxBits> table_;  // A symbol, and the length of its codeword.
  unsigned bits_;
  std::array<std::uint8_t, 256> weights_;
  std::array<std::uint16_t, 256> starts_;
  FseTable<6> of_weights_;
};

}  // namespace brickcache::warp
