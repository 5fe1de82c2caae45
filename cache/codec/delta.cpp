#include "cache/codec/delta.h"

#include <cstring>

#include "cache/codec/shuffle.h"
#include "proto/error.h"
#include "util/voxels/dispatch.h"

namespace brickcache {
namespace {

/// Integers wrap round, as in NumPy.
template <class Difference, class Sum>
void add_up(ConstBytes in, Bytes out, std::size_t value_bytes) {
  Sum sum{};
  for (std::size_t i = 0; i < in.size() / sizeof(Difference); ++i) {
    Difference difference{};
    std::memcpy(&difference, &in[i * sizeof difference], sizeof difference);
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): it is a number.
    sum = i == 0 ? static_cast<Sum>(difference) : sum + static_cast<Sum>(difference);
    std::memcpy(&out[i * value_bytes], &sum, value_bytes);
  }
}

}  // namespace

bool can_undo_delta(StoredType differences, StoredType values) {
  if (differences.half || values.half) return false;
  const bool floats = traits_of(differences.type).kind == 'f' || traits_of(values.type).kind == 'f';
  return floats ? differences.type == values.type : differences.width() <= values.width();
}

std::size_t undo_delta(ConstBytes in, StoredType differences, Bytes out, StoredType values) {
  const std::size_t bytes = in.size() / differences.width() * values.width();
  if (in.size() % differences.width() != 0 || bytes > out.size())
    throw Error(ErrorCode::unreadable, "its differences are cut short, or more than a chunk");
  std::vector<std::byte> swapped;
  if (differences.big_endian) {
    swapped.assign(in.begin(), in.end());
    swap_byte_order(swapped, differences.width());
    in = swapped;
  }
  with_voxel_type(differences.type, [&]<class Difference>(Difference /*type*/) {
    add_up<Difference, std::conditional_t<std::is_integral_v<Difference>, std::uint64_t, Difference>>(
        in, out, values.width());
  });
  if (values.big_endian) swap_byte_order(out.first(bytes), values.width());
  return bytes;
}

}  // namespace brickcache
