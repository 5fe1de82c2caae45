#include "cache/store/unpacker.h"

#include <bzlib.h>
#include <fmt/format.h>
#include <zlib.h>

#include <charconv>
#include <cmath>
#include <cstring>
#include <utility>

#include "proto/byte_size.h"
#include "proto/error.h"
#include "util/voxels/dispatch.h"

namespace brickcache {
namespace {

[[noreturn]] void refuse_stream(Packing packing, bool truncated) {
  throw Error(ErrorCode::unreadable, fmt::format("its {} stream is {}", name_of(packing),
                                                 truncated ? "truncated" : "damaged, or is none"));
}

/// gzip's or zlib's wrapping is taken for the other, as the libraries of these formats do.
class Inflater final : public Unpacker {
 public:
  Inflater(const std::string& path, const PackedStream& stream)
      : Unpacker(path, stream.offset), packing_(stream.packing) {
    if (inflateInit2(&stream_, packing_ == Packing::deflate ? -MAX_WBITS : 32 + MAX_WBITS) != Z_OK)
      throw std::bad_alloc();
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() override { ::inflateEnd(&stream_); }

  std::size_t read(Bytes out) override {
    stream_.next_out = reinterpret_cast<Bytef*>(out.data());
    stream_.avail_out = static_cast<uInt>(out.size());
    while (stream_.avail_out > 0) {
      const Bytes in = input();
      // What follows a member is another, or padding.
      if (member_ended_ && (in.empty() || in[0] != std::byte{0x1f} || packing_ == Packing::deflate)) break;
      if (member_ended_) ::inflateReset(&stream_);
      stream_.next_in = reinterpret_cast<Bytef*>(in.data());
      stream_.avail_in = static_cast<uInt>(in.size());
      const int status = ::inflate(&stream_, Z_NO_FLUSH);
      consume(in.size() - stream_.avail_in);
      member_ended_ = status == Z_STREAM_END;
      if (status != Z_OK && !member_ended_) refuse_stream(packing_, status == Z_BUF_ERROR);
    }
    return out.size() - stream_.avail_out;
  }

 private:
  Packing packing_;
  z_stream stream_{};
  bool member_ended_ = false;
};

/// pbzip2 writes many members.
class Bunzipper final : public Unpacker {
 public:
  Bunzipper(const std::string& path, std::uint64_t offset) : Unpacker(path, offset) { begin_member(); }
  Bunzipper(const Bunzipper&) = delete;
  Bunzipper& operator=(const Bunzipper&) = delete;
  ~Bunzipper() override { ::BZ2_bzDecompressEnd(&stream_); }

  std::size_t read(Bytes out) override {
    Bytes rest = out;
    while (!rest.empty()) {
      const Bytes in = input();
      if (member_ended_ && (in.empty() || in[0] != std::byte{'B'})) break;
      if (member_ended_) begin_member();
      stream_.next_in = reinterpret_cast<char*>(in.data());
      stream_.avail_in = static_cast<unsigned>(in.size());
      stream_.next_out = reinterpret_cast<char*>(rest.data());
      stream_.avail_out = static_cast<unsigned>(rest.size());
      const int status = ::BZ2_bzDecompress(&stream_);
      consume(in.size() - stream_.avail_in);
      rest = rest.last(stream_.avail_out);
      member_ended_ = status == BZ_STREAM_END;
      if (status == BZ_MEM_ERROR) throw std::bad_alloc();
      if (!member_ended_ && (status != BZ_OK || (in.empty() && !rest.empty())))
        refuse_stream(Packing::bzip2, status == BZ_OK);
    }
    return out.size() - rest.size();
  }

 private:
  void begin_member() {
    if (member_ended_) ::BZ2_bzDecompressEnd(&stream_);
    if (::BZ2_bzDecompressInit(&stream_, 0, 0) != BZ_OK) throw std::bad_alloc();
  }

  bz_stream stream_{};
  bool member_ended_ = false;
};

/// Numbers between spaces or commas, up to the end of the file or an XML tag.
class NumberReader final : public Unpacker {
 public:
  NumberReader(const std::string& path, const PackedStream& stream)
      : Unpacker(path, stream.offset), type_(stream.numbers) {}

  std::size_t read(Bytes out) override {
    std::size_t bytes = 0;
    with_voxel_type(type_, [&]<class Voxel>(Voxel voxel) {
      for (; bytes + sizeof(Voxel) <= out.size() && next_word(); bytes += sizeof(Voxel)) {
        voxel = parse_word<Voxel>();
        std::memcpy(&out[bytes], &voxel, sizeof voxel);
      }
    });
    return bytes;
  }

 private:
  static constexpr std::size_t kMaxWordBytes = 400;

  bool next_word() {
    word_.clear();
    for (Bytes in; word_.size() < kMaxWordBytes && !(in = input()).empty() && in[0] != std::byte{'<'};
         consume(1)) {
      const auto letter = static_cast<char>(in[0]);
      const bool separates = letter == ' ' || letter == ',' || (letter >= '\t' && letter <= '\r');
      if (separates && !word_.empty()) break;
      if (!separates) word_ += letter;
    }
    return !word_.empty();
  }

  template <class Voxel>
  Voxel parse_word() const {
    const std::string_view digits = std::string_view(word_).substr(word_.starts_with('+') ? 1 : 0);
    const auto parse = [&](auto& value) {
      const auto [end, failure] = std::from_chars(digits.begin(), digits.end(), value);
      return failure == std::errc() && end == digits.end() && word_.size() < kMaxWordBytes;
    };
    if (Voxel voxel{}; parse(voxel)) return voxel;
    // An integer may be written as 1.0e+02, and a float32 be too small to hold.
    using Limits = std::numeric_limits<Voxel>;
    if (long double real = 0; parse(real) && real >= Limits::lowest() && real <= Limits::max() &&
                              (!Limits::is_integer || real == std::floor(real)))
      return static_cast<Voxel>(real);
    throw Error(ErrorCode::unreadable, fmt::format("its voxels are text, and {:?} is no {}",
                                                   word_.substr(0, 40), traits_of(type_).name));
  }

  VoxelType type_;
  std::string word_;
};

}  // namespace

const char* name_of(Packing packing) {
  return std::array{"gzip", "zlib", "Deflate", "bzip2", "text"}.at(static_cast<std::size_t>(packing));
}

std::optional<Packing> packing_of(std::string_view head) {
  if (head.starts_with("\x1f\x8b\x08")) return Packing::gzip;
  if (head.size() >= 10 && head.starts_with("BZh") && head.substr(4, 6) == "1AY&SY") return Packing::bzip2;
  return std::nullopt;
}

std::optional<PackedStream> as_stream(std::optional<Packing> packing) {
  return packing ? std::optional(PackedStream{*packing}) : std::nullopt;
}

std::unique_ptr<Unpacker> Unpacker::start(const std::string& path, const PackedStream& stream) {
  if (stream.packing == Packing::text) return std::make_unique<NumberReader>(path, stream);
  if (stream.packing == Packing::bzip2) return std::make_unique<Bunzipper>(path, stream.offset);
  return std::make_unique<Inflater>(path, stream);
}

Bytes Unpacker::input() {
  if (used_ == input_.size()) {
    input_.resize(std::min<std::uint64_t>(file_bytes_left(), 64 * kKiB));
    file_->read(std::exchange(offset_, offset_ + input_.size()), input_);
    used_ = 0;
  }
  return Bytes(input_).subspan(used_);
}

}  // namespace brickcache
