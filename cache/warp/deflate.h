// Deflate (RFC 1951), inside zlib (RFC 1950) or gzip (RFC 1952).
#pragma once

#include "cache/warp/output.h"
#include "cache/warp/sums.h"

namespace brickcache::warp {

/// What a codeword stands for, in one word: its value, its kind, its extra bits and its own length.
struct DeflateSymbol {
  enum Kind : std::uint32_t { kLiteral = 0x400, kBase = 0x800, kEnd = 0x1000, kLonger = 0x2000, kUnused = 0 };

  std::uint32_t word;

  BRICKCACHE_WARP static DeflateSymbol of(Kind kind, std::uint32_t value = 0, unsigned extra_bits = 0) {
    return {value << 16 | kind | extra_bits};
  }
  BRICKCACHE_WARP bool is(Kind kind) const { return (word & kind) != 0; }
  BRICKCACHE_WARP unsigned code_bits() const { return word >> 5 & 31; }
  BRICKCACHE_WARP unsigned all_bits() const { return word & 31; }
  BRICKCACHE_WARP std::uint32_t value() const { return word >> 16; }

  /// `bits` start with its codeword.
  BRICKCACHE_WARP std::uint32_t value(std::uint32_t bits) const {
    return value() + (low_bits(bits, all_bits()) >> code_bits());
  }
};

enum class Alphabet : std::uint8_t { code_lengths, literals_and_lengths, distances };

template <Alphabet kAlphabet, unsigned kTableBits, unsigned kSymbols>
class DeflateCode {
 public:
  /// False unless the code is complete. That of the distances may also have one codeword, or none.
  BRICKCACHE_WARP bool build(const std::uint8_t* lengths, unsigned count) {
    for_range(16, [&](std::uint32_t length) {
      unsigned found = 0;
      for (unsigned i = 0; i < count; ++i) found += lengths[i] == length ? 1 : 0;
      counts_[length] = static_cast<std::uint16_t>(found);
    });
    std::uint32_t space = 0;
    for (unsigned length = 1; length < 16; ++length) space = 2 * space + counts_[length];
    const bool sparse = space == 0 || (space == 1 << 14 && counts_[1] == 1);
    if (space != 1 << 15 && (kAlphabet != Alphabet::distances || !sparse)) return false;
    for_range(15, [&](std::uint32_t shorter) {
      unsigned at = 0;
      for (unsigned length = 1; length <= shorter; ++length) at += counts_[length];
      for (unsigned i = 0; i < count; ++i) {
        if (lengths[i] == shorter + 1) sorted_[at++] = static_cast<std::uint16_t>(i);
      }
    });
    for_range(1 << kTableBits, [&](std::uint32_t bits) { table_[bits] = search(bits, kTableBits); });
    return true;
  }

  BRICKCACHE_WARP DeflateSymbol quick(std::uint32_t bits) const { return table_[low_bits(bits, kTableBits)]; }

  BRICKCACHE_WARP DeflateSymbol find(std::uint32_t bits) const {
    const DeflateSymbol symbol = quick(bits);
    return symbol.is(DeflateSymbol::kLonger) ? search(bits, 15) : symbol;
  }

 private:
  /// Goes through the codewords by length. Those of one length count up.
  BRICKCACHE_WARP DeflateSymbol search(std::uint32_t bits, unsigned longest) const {
    std::uint32_t rank = 0;
    std::uint32_t shorter = 0;
    BRICKCACHE_NO_UNROLL
    for (unsigned length = 1; length <= longest; ++length, bits >>= 1) {
      rank = 2 * rank + (bits & 1);
      const std::uint32_t count = counts_[length];
      if (rank < count) return {meaning(sorted_[shorter + rank]).word + length * 33};
      rank -= count;
      shorter += count;
    }
    return DeflateSymbol::of(DeflateSymbol::kLonger);
  }

  BRICKCACHE_WARP static DeflateSymbol meaning(std::uint32_t symbol) {
    using enum DeflateSymbol::Kind;
    if (kAlphabet == Alphabet::distances) {
      const unsigned extra = symbol < 2 ? 0 : symbol / 2 - 1;
      return DeflateSymbol::of(symbol < 30 ? kBase : kUnused,
                               1 + (symbol < 2 ? symbol : (2 + symbol % 2) << extra), extra);
    }
    if (symbol <= 256) return DeflateSymbol::of(symbol < 256 ? kLiteral : kEnd, symbol);
    if (symbol >= 285) return DeflateSymbol::of(symbol == 285 ? kBase : kUnused, 258);
    symbol -= 257;
    const unsigned extra = symbol < 4 ? 0 : symbol / 4 - 1;
    return DeflateSymbol::of(kBase, 3 + (symbol < 4 ? symbol : (4 + symbol % 4) << extra), extra);
  }

  std::array<DeflateSymbol, 1 << kTableBits> table_;
  std::array<std::uint16_t, 16> counts_;
  std::array<std::uint16_t, kSymbols> sorted_;
};

inline constexpr unsigned kDeflateWindowBits = 32 * kThreads;

union DeflateTables {
  struct Codes {
    DeflateCode<Alphabet::literals_and_lengths, 10, 288> literals;
    DeflateCode<Alphabet::distances, 9, 32> distances;
    DeflateCode<Alphabet::code_lengths, 7, 19> of_lengths;
    std::array<std::uint8_t, 320> lengths;

    /// For each bit of a window, how many bits a symbol would take that started there, with its distance. It
    /// is 0 where the quick tables do not tell, at the end of a block, and past the window.
    std::array<std::uint32_t, (kDeflateWindowBits + 64) / 4> steps;
  } codes;
  CrcTables crc;
};

class Inflater {
 public:
  BRICKCACHE_WARP Inflater(const Input& in, Output& out, DeflateTables::Codes& codes)
      : in_(in), bit_(8 * in.at), out_(out), codes_(codes) {}

  /// Moves `rest` past the last block.
  BRICKCACHE_WARP bool run(Input& rest) {
    std::uint32_t blocks_left = out_.most_blocks();
    for (bool last = false; !last;) {
      if (overran() || blocks_left-- == 0) return false;
      last = take(1) != 0;
      const std::uint32_t kind = take(2);
      if (kind == 3 || !(kind == 0 ? copy_stored() : read_codes(kind == 1) && decode_block())) return false;
    }
    out_.flush(nullptr);
    rest.at = (bit_ + 7) / 8;
    return !overran();
  }

 private:
  BRICKCACHE_WARP bool overran() const { return bit_ > 8 * in_.end; }

  BRICKCACHE_WARP std::uint32_t take(unsigned count) {
    bit_ += count;
    return low_bits(in_.bits(bit_ - count), count);
  }

  BRICKCACHE_WARP bool copy_stored() {
    in_.at = (bit_ + 7) / 8;
    const std::uint32_t count = in_.take(2);
    if ((count ^ in_.take(2)) != 0xffff || !in_.has(count)) return false;
    bit_ = 8 * (in_.at + count);
    return out_.copy(in_.base + in_.at, count);
  }

  BRICKCACHE_WARP bool read_codes(bool fixed) {
    unsigned literals = 288;
    unsigned distances = 32;
    if (fixed) {
      for_range(320, [&](std::uint32_t i) {
        codes_.lengths[i] = i < 144 ? 8 : i < 256 ? 9 : i < 280 ? 7 : i < 288 ? 8 : 5;
      });
    } else {
      literals = 257 + take(5);
      distances = 1 + take(5);
      if (literals > 286 || distances > 30 || !read_lengths(literals + distances)) return false;
    }
    return codes_.literals.build(codes_.lengths.data(), literals) &&
           codes_.distances.build(&codes_.lengths[literals], distances);
  }

  BRICKCACHE_WARP bool read_lengths(unsigned count) {
    const unsigned given = 4 + take(4);
    // They come as 16, 17, 18, 0, and then outwards from 8.
    for_range(19, [&](std::uint32_t i) {
      codes_.lengths[i < 4        ? (16 + i) % 19
                     : i % 2 == 0 ? 6 + i / 2
                                  : 9 - i / 2] =
          static_cast<std::uint8_t>(i < given ? in_.bits(bit_ + 3 * i) & 7 : 0);
    });
    bit_ += 3 * given;
    if (!codes_.of_lengths.build(codes_.lengths.data(), 19)) return false;
    for (std::uint32_t done = 0, length = 0; done < count;) {
      if (overran()) return false;
      const DeflateSymbol symbol = codes_.of_lengths.quick(in_.bits(bit_));
      bit_ += symbol.code_bits();
      const std::uint32_t value = symbol.value();
      const std::uint32_t times = value < 16 ? 1 : value == 18 ? 11 + take(7) : 3 + take(value - 14);
      if ((value == 16 && done == 0) || done + times > count) return false;
      length = value < 16 ? value : value == 16 ? length : 0;
      for (const std::uint32_t end = done + times; done < end; ++done) {
        if (leads()) codes_.lengths[done] = static_cast<std::uint8_t>(length);
      }
    }
    return true;
  }

  /// Each thread tries the bits of one word.
  BRICKCACHE_WARP void measure_steps(std::uint32_t first_word) {
    using enum DeflateSymbol::Kind;
    each([&](unsigned thread) {
      const bool inside = 4 * (first_word + thread) < in_.end;
      const std::uint32_t low = inside ? in_.word(first_word + thread) : 0;
      const std::uint32_t high = inside ? in_.word(first_word + thread + 1) : 0;
      BRICKCACHE_UNROLL
      for (unsigned group = 0; group < 8; ++group) {
        std::uint32_t four = 0;
        BRICKCACHE_UNROLL
        for (unsigned i = 0; i < 4; ++i) {
          const std::uint32_t bits = bits_from(low, high, 4 * group + i);
          const DeflateSymbol symbol = codes_.literals.quick(bits);
          const DeflateSymbol distance = codes_.distances.quick(bits >> symbol.all_bits());
          const unsigned step = symbol.is(kLiteral) ? symbol.all_bits()
                                : (symbol.word & distance.word & kBase) != 0
                                    ? symbol.all_bits() + distance.all_bits()
                                    : 0;
          four += step << 8 * i;
        }
        codes_.steps[8 * thread + group] = inside ? four : 0;
      }
      if (thread < 16) codes_.steps[8 * kThreads + thread] = 0;
    });
  }

  /// Gives the threads the starts of the next symbols, and returns how many. Only the last may have no step.
  BRICKCACHE_WARP unsigned follow_steps(std::uint32_t at, PerThread<std::uint32_t>& starts) const {
    const auto* const steps = reinterpret_cast<const std::uint8_t*>(codes_.steps.data());
    unsigned listed = 0;
    for (unsigned step = 1; step > 0 && listed < kThreads; listed += 8) {
      BRICKCACHE_UNROLL
      for (unsigned i = 0; i < 8; ++i) {
        set(starts, listed + i, at);
        step = steps[at];
        at += step;
      }
    }
    const std::uint32_t stuck = vote([&](unsigned i) { return i < listed && starts[i] == at; });
    return stuck == 0 ? kThreads : lowest_bit(stuck) + 1;
  }

  /// Where one symbol starts is known only from the one before. So the threads first find out, for each bit
  /// of a window, where the next symbol would start. What must be done in order is then one look-up for each
  /// symbol.
  BRICKCACHE_WARP bool decode_block() {
    using enum DeflateSymbol::Kind;
    for (std::uint32_t window = bit_ - kDeflateWindowBits; !overran();) {
      if (bit_ - window >= kDeflateWindowBits - 64) {
        window = bit_ / 32 * 32;
        measure_steps(window / 32);
      }
      PerThread<std::uint32_t> places{};
      const unsigned count = follow_steps(bit_ - window, places);
      PerThread<Sequence> sequences{};
      PerThread<std::uint32_t> last_kind{};
      each([&](unsigned i) {
        if (i >= count) return;
        std::uint32_t& bit = places[i] += window;
        std::uint32_t bits = in_.bits(bit);
        DeflateSymbol symbol = codes_.literals.find(bits);
        bit += symbol.all_bits();
        if (symbol.is(kLiteral)) sequences[i] = {symbol.value(), 1, 0, 0};
        if (symbol.is(kBase)) {
          const std::uint32_t length = symbol.value(bits);
          bits = in_.bits(bit);
          symbol = codes_.distances.find(bits);
          bit += symbol.all_bits();
          sequences[i] = {0, 0, length, symbol.value(bits)};
        }
        last_kind[i] = symbol.word;
      });
      bit_ = of_thread(places, count - 1);
      const DeflateSymbol last{of_thread(last_kind, count - 1)};
      if (!(last.is(kLiteral) || last.is(kBase) || last.is(kEnd)) || !out_.append(nullptr, sequences))
        return false;
      if (last.is(kEnd)) return true;
    }
    return false;
  }

  Input in_;
  std::uint32_t bit_;
  Output& out_;
  DeflateTables::Codes& codes_;
};

BRICKCACHE_WARP bool skip_zlib_header(Input& in) {
  const std::uint32_t method = in.take(1);
  const std::uint32_t flags = in.take(1);
  return (method & 0x8f) == 8 && (flags & 0x20) == 0 && (method << 8 | flags) % 31 == 0;
}

/// It may have a name. Any other option is left to the CPU.
BRICKCACHE_WARP bool skip_gzip_header(Input& in) {
  constexpr std::uint32_t kText = 1 << 24;
  constexpr std::uint32_t kName = 8 << 24;
  const std::uint32_t start = in.take(4);
  in.at += 6;
  for (bool more = (start & kName) != 0; more && in.has(1);) more = in.take(1) != 0;
  return (start & ~(kText | kName)) == 0x088b1f;
}

BRICKCACHE_WARP bool decode_deflate(Input in, bool gzip, Output& out, DeflateTables& tables) {
  if (!(gzip ? skip_gzip_header(in) : skip_zlib_header(in)) || !Inflater(in, out, tables.codes).run(in) ||
      !in.has(gzip ? 8 : 4))
    return false;
  const std::uint32_t given = in.take(4);
  if (gzip) return given == crc32(out.written(), tables.crc) && in.take(4) == out.size();
  const std::uint32_t found = adler32(out.written());
  return given == (found << 24 | (found & 0xff00) << 8 | (found >> 8 & 0xff00) | found >> 24);
}

}  // namespace brickcache::warp
