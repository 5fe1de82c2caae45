// One zstd frame (RFC 8878) that needs no dictionary.
#pragma once

#include "cache/warp/output.h"
#include "cache/warp/sums.h"
#include "cache/warp/zstd_tables.h"

namespace brickcache::warp {

enum class SequencePart : std::uint8_t { literals, offset, match };

/// The code of one of a sequence's three numbers.
template <SequencePart kPart>
struct SequenceCode {
  static constexpr bool kOfLiterals = kPart == SequencePart::literals;
  static constexpr bool kOfOffsets = kPart == SequencePart::offset;
  static constexpr unsigned kSymbols = kOfLiterals ? 36 : kOfOffsets ? 31 : 53;

  FseTable<kOfOffsets ? 8 : 9> table;
  std::array<std::uint32_t, kSymbols> bases;

  BRICKCACHE_WARP static unsigned extra_bits(unsigned symbol) {
    if (kOfOffsets) return symbol;
    if (kOfLiterals)
      return symbol < 16 ? 0 : symbol < 25 ? 0x433221111 >> 4 * (symbol - 16) & 15 : symbol - 19;
    return symbol < 32 ? 0 : symbol < 43 ? 0x54433221111 >> 4 * (symbol - 32) & 15 : symbol - 36;
  }

  BRICKCACHE_WARP static int predefined_count(unsigned symbol) {
    if (kOfOffsets) return symbol >= 24 ? -1 : symbol >= 6 && symbol < 9 ? 2 : 1;
    if (!kOfLiterals)
      return symbol >= 46 ? -1 : symbol < 9 ? static_cast<int>(0x222222341 >> 4 * symbol & 15) : 1;
    const std::uint64_t sixteen = symbol < 16 ? 0x1112222222222234 : 0x1111123222222222;
    return symbol >= 32 ? -1 : static_cast<int>(sixteen >> 4 * (symbol % 16) & 15);
  }

  /// Each symbol's values follow those of the one before.
  BRICKCACHE_WARP void prepare() {
    for_range(kSymbols, [&](std::uint32_t symbol) {
      std::uint32_t base = kOfLiterals ? 0 : kOfOffsets ? 1 : 3;
      for (unsigned lower = 0; lower < symbol; ++lower) base += 1U << extra_bits(lower);
      bases[symbol] = base;
    });
  }

  BRICKCACHE_WARP bool read(unsigned mode, bool may_repeat, Input& in, FseCounts& counts) {
    enum : std::uint8_t { kPredefined, kOneSymbol, kDescribed, kRepeated };
    const auto extra = [](unsigned symbol) { return extra_bits(symbol); };
    if (mode == kRepeated) return may_repeat;
    if (mode == kDescribed) return table.read(in, counts, kSymbols, extra);
    const std::uint32_t only = mode == kOneSymbol ? in.take(1) : 0;
    if (only >= kSymbols || !in.has(0)) return false;
    const unsigned symbols = mode == kOneSymbol ? only + 1 : kOfOffsets ? 29 : kSymbols;
    for_range(symbols, [&](std::uint32_t i) {
      counts[i] = static_cast<std::int16_t>(mode == kPredefined ? predefined_count(i) : i == only ? 1 : 0);
    });
    table.build(counts, symbols, mode == kOneSymbol ? 0 : kOfOffsets ? 5 : 6, extra);
    return true;
  }
};

struct alignas(16) SequenceStates {
  FseState literal;
  FseState offset;
  FseState match;
  std::uint32_t bit;  ///< Where its extra bits end.
};

struct ZstdTables {
  SequenceCode<SequencePart::literals> literals;
  SequenceCode<SequencePart::offset> offsets;
  SequenceCode<SequencePart::match> matches;
  HuffmanTable huffman;
  FseCounts counts;
  std::array<SequenceStates, kThreads> states;
  std::array<std::uint64_t, 4> stripes;
};

class ZstdDecoder {
 public:
  /// `scratch` is as large as the output, and takes a block's literals.
  BRICKCACHE_WARP ZstdDecoder(Output& out, std::uint8_t* scratch, ZstdTables& tables)
      : out_(out), scratch_(scratch), tables_(tables) {}

  BRICKCACHE_WARP bool run(Input in) {
    enum : std::uint8_t { kRaw, kRun, kCompressed };
    bool has_checksum = false;
    if (!read_header(in, has_checksum)) return false;
    tables_.literals.prepare();
    tables_.offsets.prepare();
    tables_.matches.prepare();
    std::uint32_t blocks_left = out_.most_blocks();
    for (bool last = false; !last;) {
      if (!in.has(3) || blocks_left-- == 0) return false;
      const std::uint32_t head = in.take(3);
      last = (head & 1) != 0;
      const std::uint32_t kind = head >> 1 & 3;
      const std::uint32_t size = head >> 3;
      const std::uint32_t stored = kind == kRun ? 1 : size;
      const std::uint32_t room = out_.room();
      if (kind > kCompressed || size > block_bytes_ || !in.has(stored) ||
          !(kind == kCompressed ? decode_block({in.base, in.at, in.at + size})
                                : out_.copy(in.base + in.at, size, kind == kRun ? 1 : kMaxBytes)) ||
          room - out_.room() > block_bytes_)
        return false;
      in.at += stored;
    }
    if (has_checksum && in.take(4) != static_cast<std::uint32_t>(xxh64(out_.written(), tables_.stripes)))
      return false;
    return in.at == in.end;
  }

 private:
  static constexpr std::uint32_t kMaxBlockBytes = 128 << 10;

  BRICKCACHE_WARP bool read_header(Input& in, bool& has_checksum) {
    if (in.take(4) != 0xfd2fb528) return false;
    const std::uint32_t flags = in.take(1);
    const bool one_segment = (flags & 0x20) != 0;
    has_checksum = (flags & 4) != 0;
    block_bytes_ = out_.size();
    if (!one_segment) {
      const std::uint32_t window = in.take(1);
      if (window >> 3 > 20) return false;
      block_bytes_ = (8 + (window & 7)) << (7 + (window >> 3));
    }
    block_bytes_ = block_bytes_ < kMaxBlockBytes ? block_bytes_ : kMaxBlockBytes;
    const std::uint32_t size_kind = flags >> 6;
    if (size_kind > 0 || one_segment) {
      const std::uint32_t size = in.take(std::min(1U << size_kind, 4U)) + (size_kind == 1 ? 256 : 0);
      if (size != out_.size() || (size_kind == 3 && in.take(4) != 0)) return false;
    }
    return (flags & 0x0b) == 0;
  }

  BRICKCACHE_WARP bool decode_block(Input in) {
    if (!in.has(3) || in.has(kMaxBlockBytes) || !read_literals(in) || !in.has(1)) return false;
    std::uint32_t count = in.take(1);
    if (count == 0 && in.has(1)) return false;
    if (count > 0) {
      if (count >= 128) count = count == 255 ? in.take(2) + 0x7f00 : (count - 128) * 256 + in.take(1);
      const std::uint32_t modes = in.take(1);
      if (count == 0 || (modes & 3) != 0 || !in.has(0) ||
          !tables_.literals.read(modes >> 6, had_sequences_, in, tables_.counts) ||
          !tables_.offsets.read(modes >> 4 & 3, had_sequences_, in, tables_.counts) ||
          !tables_.matches.read(modes >> 2 & 3, had_sequences_, in, tables_.counts) ||
          !decode_sequences({in}, count))
        return false;
      had_sequences_ = true;
    }
    return out_.copy(literals_ + literals_used_, literal_count_ - literals_used_);
  }

  BRICKCACHE_WARP bool read_literals(Input& in) {
    enum : std::uint8_t { kRaw, kRun, kWithTree, kTreeless };
    const unsigned kind = in.base[in.at] & 3;
    const unsigned form = in.base[in.at] >> 2 & 3;
    std::uint32_t stored = 1;
    if (kind <= kRun) {
      literal_count_ = form % 2 == 0 ? in.take(1) >> 3 : in.take(form == 1 ? 2 : 3) >> 4;
      if (kind == kRaw) stored = literal_count_;
    } else {
      const unsigned bits = form < 2 ? 10 : 6 + 4 * form;
      literal_count_ = low_bits(in.bits(8 * in.at + 4), bits);
      stored = low_bits(in.bits(8 * in.at + 4 + bits), bits);
      if (!in.has(5) || literal_count_ == 0) return false;
      in.at += (4 + 2 * bits) / 8;
    }
    if (literal_count_ > out_.room() || !in.has(stored)) return false;
    Input own{in.base, in.at, in.at + stored};
    in.at += stored;
    literals_ = kind == kRaw ? in.base + own.at : scratch_;
    literals_used_ = 0;
    if (kind == kRun) for_range(literal_count_, [&](std::uint32_t i) { scratch_[i] = own.base[own.at]; });
    if (kind <= kRun) return true;
    if (kind == kWithTree) had_tree_ = tables_.huffman.read(own, tables_.counts);
    return had_tree_ && decode_literals(own, form == 0 ? 1 : 4);
  }

  BRICKCACHE_WARP bool decode_literals(const Input& in, unsigned streams) {
    if (streams > 1 && (!in.has(10) || literal_count_ < 6)) return false;
    const std::uint32_t share = (literal_count_ + streams - 1) / streams;
    return vote([&](unsigned i) {
             if (i >= streams) return false;
             Input sizes = in;
             Input own{in.base, in.at + 2 * (streams - 1), in.end};
             // NOLINTNEXTLINE(bugprone-inc-dec-in-conditions): it takes the lambda for part of the condition.
             for (unsigned before = 0; before < i; ++before) own.at += sizes.take(2);
             if (i + 1 < streams) own.end = own.at + sizes.take(2);
             const std::uint32_t first = i * share;
             return own.end > in.end ||
                    !tables_.huffman.decode(own, scratch_ + first, std::min(share, literal_count_ - first));
           }) == 0;
  }

  BRICKCACHE_WARP bool decode_sequences(BackwardBits stream, std::uint32_t count) {
    const auto& of_literals = tables_.literals.table;
    const auto& of_offsets = tables_.offsets.table;
    const auto& of_matches = tables_.matches.table;
    if (!stream.start() || !stream.has(of_literals.bits + of_offsets.bits + of_matches.bits)) return false;
    FseState literal = of_literals.states[stream.take(of_literals.bits)];
    FseState offset = of_offsets.states[stream.take(of_offsets.bits)];
    FseState match = of_matches.states[stream.take(of_matches.bits)];
    // Only the states must be followed in order. The threads then read the numbers of one sequence each.
    while (count > 0) {
      const unsigned some = count < kThreads ? count : kThreads;
      for (unsigned i = 0; i < some; ++i) {
        if (leads()) tables_.states[i] = {literal, offset, match, stream.bit};
        // One sum adds up both kinds of bits.
        const std::uint32_t sums = literal.word + offset.word + match.word;
        const unsigned bits = (sums & 255) + (--count > 0 ? sums >> 8 & 255 : 0);
        if (!stream.has(bits)) return false;
        stream.bit -= bits;
        std::uint32_t next = stream.in.bits(stream.bit);
        const auto advance = [&](FseState& state, const auto& table) {
          const unsigned own_bits = state.next_bits();
          state = table.states[state.next_base() + low_bits(next, own_bits)];
          next >>= own_bits;
        };
        advance(offset, of_offsets);
        advance(match, of_matches);
        advance(literal, of_literals);
      }
      if (!append_sequences(stream.in, some)) return false;
    }
    out_.flush(literals_);
    return stream.used_up();
  }

  BRICKCACHE_WARP bool append_sequences(const Input& in, unsigned count) {
    PerThread<Sequence> sequences{};
    PerThread<std::uint32_t> codes{};
    PerThread<std::uint32_t> literal_ends{};
    const std::uint32_t repeats = vote([&](unsigned i) {
      if (i >= count) return false;
      const auto [literal, offset, match, bit] = tables_.states[i];
      BackwardBits stream{in, bit};
      codes[i] = (1U << offset.extra_bits()) + stream.take(offset.extra_bits());
      sequences[i].length = tables_.matches.bases[match.symbol()] + stream.take(match.extra_bits());
      literal_ends[i] = sequences[i].literals =
          tables_.literals.bases[literal.symbol()] + stream.take(literal.extra_bits());
      return codes[i] <= 3;
    });
    const std::uint32_t bare = vote([&](unsigned i) { return literal_ends[i] == 0; });
    add_up(literal_ends);
    PerThread<std::uint32_t> distances{};
    each([&](unsigned i) { distances[i] = codes[i] - 3; });
    // A repeat looks three sequences back at most.
    const std::uint32_t last = 1U << (count - 1);
    std::uint32_t telling =
        repeats | (repeats >> 1 | last) | (repeats >> 2 | last >> 1) | (repeats >> 3 | last >> 2);
    for (; telling != 0; telling &= telling - 1) {
      const unsigned i = lowest_bit(telling);
      set(distances, i, distance_of(of_thread(codes, i), (bare >> i & 1) != 0));
    }
    each([&](unsigned i) {
      sequences[i].first_literal = literals_used_ + literal_ends[i] - sequences[i].literals;
      sequences[i].distance = distances[i];
    });
    literals_used_ += of_thread(literal_ends, kThreads - 1);
    return literals_used_ <= literal_count_ && out_.append(literals_, sequences);
  }

  /// The codes 1 to 3 repeat a recent distance. Without literals they mean the next one, and the last means
  /// one less than the newest.
  BRICKCACHE_WARP std::uint32_t distance_of(std::uint32_t code, bool bare) {
    const std::uint32_t which = code + (bare ? 1 : 0);
    const std::uint32_t distance = code > 3     ? code - 3
                                   : which == 1 ? newest_
                                   : which == 2 ? second_
                                   : which == 3 ? third_
                                                : newest_ - 1;
    third_ = which > 2 ? second_ : third_;
    second_ = which > 1 ? newest_ : second_;
    return newest_ = distance;
  }

  Output& out_;
  std::uint8_t* scratch_;
  ZstdTables& tables_;
  std::uint32_t block_bytes_ = 0;
  const std::uint8_t* literals_ = nullptr;
  std::uint32_t literal_count_ = 0;
  std::uint32_t literals_used_ = 0;
  std::uint32_t newest_ = 1;
  std::uint32_t second_ = 4;
  std::uint32_t third_ = 8;
  bool had_tree_ = false;
  bool had_sequences_ = false;
};

}  // namespace brickcache::warp
