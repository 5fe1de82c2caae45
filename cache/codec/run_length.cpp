#include "cache/codec/run_length.h"

#include "proto/error.h"

namespace brickcache {
namespace {

[[noreturn]] void damaged_runs() {
  throw Error(ErrorCode::unreadable, "its RLE stream is damaged");
}

/// Into each `step`th byte, so many times.
void unpack_runs(ConstBytes in, std::byte* out, std::size_t step, std::size_t count) {
  for (std::size_t done = 0; done < count;) {
    if (in.empty()) damaged_runs();
    const auto code = static_cast<std::int8_t>(take_bytes(in, 1)[0]);
    if (code == INT8_MIN) continue;
    const auto length = static_cast<std::size_t>(std::abs(code)) + 1;
    const ConstBytes run = take_bytes(in, code < 0 ? 1 : length);
    // Some writers pad an odd number of pixels before they encode them.
    if (done + length > count + count % 2) damaged_runs();
    for (std::size_t i = 0; i < length && done < count; ++i) out[step * done++] = run[code < 0 ? 0 : i];
  }
  if (in.size() > 3) damaged_runs();
}

}  // namespace

void decode_dicom_rle(ConstBytes in, std::size_t samples, std::size_t width, Bytes out) {
  const std::size_t segments = samples * width;
  ConstBytes rest = in;
  ConstBytes table = take_bytes(rest, 64);
  if (take_little_endian(table, 4) != segments) damaged_runs();
  std::uint64_t start = take_little_endian(table, 4);
  for (std::size_t i = 0; i < segments; ++i) {
    const std::uint64_t end = i + 1 < segments ? take_little_endian(table, 4) : in.size();
    if (start < 64 || start > end || end > in.size()) damaged_runs();
    unpack_runs(in.subspan(start, end - start), &out[i / width * width + width - 1 - i % width], segments,
                out.size() / segments);
    start = end;
  }
}

}  // namespace brickcache
