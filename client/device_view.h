// What a renderer's kernels see of a view. The same code runs on CPU threads against the host back end.
//
// Positions count voxels of level 0, at every level: voxel i spans i to i + 1, and its value stands at
// i + 0.5. Samples clamp to the volume, so the zeros beyond it never show.
#pragma once

#include <atomic>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "../proto/value_range.h"

#ifdef __CUDACC__
#define BRICKCACHE_INLINE __host__ __device__ __forceinline__
#else
#define BRICKCACHE_INLINE inline __attribute__((always_inline))
#endif

namespace brickcache {

/// In the order of CUDA's float3, unlike the z, y, x of `Coord`.
struct Float3 {
  float x = 0;
  float y = 0;
  float z = 0;
};

BRICKCACHE_INLINE Float3 operator+(Float3 a, Float3 b) {
  return {a.x + b.x, a.y + b.y, a.z + b.z};
}
BRICKCACHE_INLINE Float3 operator-(Float3 a, Float3 b) {
  return {a.x - b.x, a.y - b.y, a.z - b.z};
}
BRICKCACHE_INLINE Float3 operator*(Float3 a, Float3 b) {
  return {a.x * b.x, a.y * b.y, a.z * b.z};
}
BRICKCACHE_INLINE Float3 operator*(Float3 a, float s) {
  return {a.x * s, a.y * s, a.z * s};
}

// Unlike fminf and fmaxf, these are single instructions on a CPU too. If `a` is NaN, they give `b`.
BRICKCACHE_INLINE float least(float a, float b) {
  return a < b ? a : b;
}
BRICKCACHE_INLINE float greatest(float a, float b) {
  return a > b ? a : b;
}
BRICKCACHE_INLINE float clamped(float value, float lo, float hi) {
  return least(greatest(value, lo), hi);
}

/// Interpolates in a dense array. `Index` must hold its number of voxels.
template <class Index>
struct Lattice {
  Float3 to_array;  ///< A position times this, plus `shift`, counts voxel centres of the array.
  Float3 shift;
  Float3 lo;  ///< What that is clamped to. The array has a voxel beyond `hi`, unless `last` keeps off it.
  Float3 hi;
  int row = 0;
  Index plane = 0;
  int last = 0;

  BRICKCACHE_INLINE Float3 locate(Float3 position) const { return position * to_array + shift; }

  template <class Voxel>
  BRICKCACHE_INLINE Voxel nearest(const Voxel* voxels, Float3 at) const {
    const auto index = [](float value, float from, float to) {
      // NOLINTNEXTLINE(bugprone-incorrect-roundings): it is not negative.
      return static_cast<int>(clamped(value, from, to) + 0.5F);
    };
    return voxels[index(at.z, lo.z, hi.z) * plane + index(at.y, lo.y, hi.y) * row + index(at.x, lo.x, hi.x)];
  }

  template <class Voxel>
  BRICKCACHE_INLINE float trilinear(const Voxel* voxels, Float3 at) const {
    const Float3 in{clamped(at.x, lo.x, hi.x), clamped(at.y, lo.y, hi.y), clamped(at.z, lo.z, hi.z)};
    const auto cell = [&](float value) {
      return static_cast<int>(value) < last ? static_cast<int>(value) : last;
    };
    const int x = cell(in.x);
    const int y = cell(in.y);
    const int z = cell(in.z);
    const auto mix = [](float a, float b, float share) { return a + share * (b - a); };
    const auto along_x = [&](const Voxel* pair) {
      return mix(static_cast<float>(pair[0]), static_cast<float>(pair[1]), in.x - static_cast<float>(x));
    };
    const auto along_y = [&](const Voxel* square) {
      return mix(along_x(square), along_x(square + row), in.y - static_cast<float>(y));
    };
    const Voxel* cube = voxels + (z * plane + y * row + x);
    return mix(along_y(cube), along_y(cube + plane), in.z - static_cast<float>(z));
  }

  /// Differences between samples half a voxel either side, which a ghost layer of 1 covers.
  template <class Voxel>
  BRICKCACHE_INLINE Float3 gradient(const Voxel* voxels, Float3 at) const {
    const auto across = [&](Float3 half) {
      return trilinear(voxels, at + half) - trilinear(voxels, at - half);
    };
    return Float3{across({0.5F, 0, 0}), across({0, 0.5F, 0}), across({0, 0, 0.5F})} * to_array;
  }
};

/// The best that the view has for one brick's space. Find it once, and sample it until the ray leaves.
template <class Voxel>
class ViewBrick {
 public:
  static constexpr int kPreview = -1;

  /// There is nothing to sample: no value here is visible, or nothing has arrived yet.
  BRICKCACHE_INLINE bool empty() const { return voxels_ == nullptr; }

  /// The level that samples come from: the wanted one, a coarser one, or `kPreview`.
  BRICKCACHE_INLINE int level() const { return level_; }

  /// No sample lies outside it. Nor does any voxel of level 0 in this space, if `ranges_cover_level_0`.
  BRICKCACHE_INLINE ValueRange range() const { return range_; }

  /// The t at which `origin + t * direction` leaves this space.
  BRICKCACHE_INLINE float exit(Float3 origin, Float3 direction) const {
    const auto along = [](float from, float step, float lo, float hi) {
      return step == 0 ? INFINITY : ((step > 0 ? hi : lo) - from) / step;
    };
    return least(
        least(along(origin.x, direction.x, lo_.x, hi_.x), along(origin.y, direction.y, lo_.y, hi_.y)),
        along(origin.z, direction.z, lo_.z, hi_.z));
  }

  // These require `!empty()` and a position in this space. For a wider tap, find its own brick.

  BRICKCACHE_INLINE float nearest(Float3 position) const {
    const Float3 at = lattice_.locate(position);
    return level_ == kPreview ? lattice_.nearest(preview(), at)
                              : static_cast<float>(lattice_.nearest(voxels(), at));
  }

  /// The nearest voxel as it is stored. Not for the preview.
  BRICKCACHE_INLINE Voxel voxel(Float3 position) const {
    return lattice_.nearest(voxels(), lattice_.locate(position));
  }

  BRICKCACHE_INLINE float trilinear(Float3 position) const {
    const Float3 at = lattice_.locate(position);
    return level_ == kPreview ? lattice_.trilinear(preview(), at) : lattice_.trilinear(voxels(), at);
  }

  /// For each voxel of level 0.
  BRICKCACHE_INLINE Float3 gradient(Float3 position) const {
    const Float3 at = lattice_.locate(position);
    return level_ == kPreview ? lattice_.gradient(preview(), at) : lattice_.gradient(voxels(), at);
  }

 private:
  friend struct DeviceView;

  BRICKCACHE_INLINE const Voxel* voxels() const { return static_cast<const Voxel*>(voxels_); }
  BRICKCACHE_INLINE const float* preview() const { return static_cast<const float*>(voxels_); }

  const void* voxels_ = nullptr;
  Lattice<int> lattice_;
  int level_ = kPreview;
  ValueRange range_{-INFINITY, INFINITY};
  Float3 lo_{-INFINITY, -INFINITY, -INFINITY};
  Float3 hi_{INFINITY, INFINITY, INFINITY};
};

/// What `View::begin_frame` returns. Pass it to kernels by value; it is good until `end_frame`.
struct DeviceView {
  struct Level {
    Float3 scale;
    Float3 offset;
    Float3 shape;
    float voxel_size;  ///< In world units.
  };

  struct alignas(16) Page {
    std::uint64_t key;   ///< 0 where the table has no page.
    const void* voxels;  ///< Null for a brick that has no visible value.
    ValueRange range;
    std::uint32_t id;  ///< Its place in `used`.
  };

  static constexpr int kKeyBits = 19;
  static constexpr std::uint64_t kFallbackBit = std::uint64_t{1}
                                                << 63;  ///< In a miss above the wanted level.
  static constexpr std::uint32_t kMissPlaces = 1 << 14;

  static BRICKCACHE_INLINE std::uint64_t key_of(int level, std::uint64_t z, std::uint64_t y,
                                                std::uint64_t x) {
    return ((static_cast<std::uint64_t>(level + 1) << kKeyBits | z) << kKeyBits | y) << kKeyBits | x;
  }
  static BRICKCACHE_INLINE std::uint32_t hash_of(std::uint64_t key) {
    return static_cast<std::uint32_t>((key ^ key >> 29) * 0xbf58476d1ce4e5b9 >> 40);
  }

  /// The footprint from which `level_for` gives this level, or a coarser one. Infinite past the last.
  BRICKCACHE_INLINE float footprint_of(int level) const {
    return level == 0 ? 0 : level < level_count ? levels[level].voxel_size / coarsening : INFINITY;
  }

  /// The coarsest level whose voxels are no larger than a pixel of this width, in world units. It is
  /// coarser still while the view wants more than its quota.
  BRICKCACHE_INLINE int level_for(float footprint) const {
    int level = 0;
    while (level + 1 < level_count && footprint_of(level + 1) <= footprint) ++level;
    return level;
  }

  /// Falls back to the finest resident level, and then to the preview. Records the use and the misses.
  /// `Voxel` must be the volume's type.
  template <class Voxel>
  BRICKCACHE_INLINE ViewBrick<Voxel> find(Float3 position, int level) const {
    ViewBrick<Voxel> found;
    const Page* page = nullptr;
    Float3 brick;
    int at = level;
    for (; at < level_count; ++at) {
      brick = brick_at(position, levels[at]);
      narrow(found.lo_, found.hi_, brick, levels[at]);
      page = look_up(key_at(at, brick));
      // A page may have been skipped under an earlier range.
      if (page != nullptr && page->voxels == nullptr && !is_invisible(page->range)) page = nullptr;
      if (page != nullptr) break;
    }
    bool invisible = false;
    if (page != nullptr) {
      record_use(page->id);
      found.level_ = at;
      found.range_ = page->range;
      invisible = is_invisible(page->range);
      found.voxels_ = invisible ? nullptr : page->voxels;
      found.lattice_ = lattice_of(brick, levels[at]);
    } else {
      found.voxels_ = preview;
      found.lattice_ = preview_lattice;
    }
    // A coarse range covers level 0 with its ghost layers, but not the wider ones of the levels between.
    if (invisible && level == 0 && (at == 0 || ranges_cover_level_0)) {
      found.level_ = 0;
      return found;
    }
    for (int missed = level; missed < at; ++missed) {
      record_miss(key_at(missed, brick_at(position, levels[missed])) | (missed > level ? kFallbackBit : 0));
    }
    return found;
  }

  /// One trilinear sample anywhere, or `otherwise` where the brick is `empty`.
  template <class Voxel>
  BRICKCACHE_INLINE float sample(Float3 position, int level, float otherwise) const {
    const ViewBrick<Voxel> brick = find<Voxel>(position, level);
    return brick.empty() ? otherwise : brick.trilinear(position);
  }

  const Level* levels = nullptr;
  int level_count = 0;
  Float3 shape;    ///< Of level 0.
  Float3 spacing;  ///< World units in a voxel of level 0; 1 if the file does not say.
  float coarsening = 1;
  bool skipping = false;
  bool ranges_cover_level_0 = true;  ///< Not in a pyramid that the file stores.
  ValueRange visible;
  int brick_size = 0;
  int ghost = 0;

  const Page* pages = nullptr;  ///< An open hash table, at most half full.
  std::uint32_t page_mask = 0;
  std::uint8_t* used = nullptr;
  std::uint64_t* misses = nullptr;  ///< A hash set of keys.
  const float* preview = nullptr;
  Lattice<int> preview_lattice;

 private:
  BRICKCACHE_INLINE bool is_invisible(ValueRange range) const {
    return skipping && !(greatest(range.lo, visible.lo) <= least(range.hi, visible.hi));
  }

  BRICKCACHE_INLINE Float3 brick_at(Float3 position, const Level& level) const {
    const auto along = [&](float at, float scale, float offset, float length) {
      const int index = static_cast<int>(clamped((at - offset) / scale, 0, length - 1)) / brick_size;
      return static_cast<float>(index);
    };
    return {along(position.x, level.scale.x, level.offset.x, level.shape.x),
            along(position.y, level.scale.y, level.offset.y, level.shape.y),
            along(position.z, level.scale.z, level.offset.z, level.shape.z)};
  }

  static BRICKCACHE_INLINE std::uint64_t key_at(int level, Float3 brick) {
    return key_of(level, static_cast<std::uint32_t>(brick.z), static_cast<std::uint32_t>(brick.y),
                  static_cast<std::uint32_t>(brick.x));
  }

  /// To the brick's space. The outermost bricks reach out for ever, as positions are clamped.
  BRICKCACHE_INLINE void narrow(Float3& lo, Float3& hi, Float3 brick, const Level& level) const {
    const auto size = static_cast<float>(brick_size);
    const auto along = [&](float& from, float& to, float index, float scale, float offset, float length) {
      if (index > 0) from = greatest(from, index * size * scale + offset);
      if ((index + 1) * size < length) to = least(to, (index + 1) * size * scale + offset);
    };
    along(lo.x, hi.x, brick.x, level.scale.x, level.offset.x, level.shape.x);
    along(lo.y, hi.y, brick.y, level.scale.y, level.offset.y, level.shape.y);
    along(lo.z, hi.z, brick.z, level.scale.z, level.offset.z, level.shape.z);
  }

  BRICKCACHE_INLINE Lattice<int> lattice_of(Float3 brick, const Level& level) const {
    const int edge = brick_size + 2 * ghost;
    const auto all = [](float value) { return Float3{value, value, value}; };
    const Float3 first = brick * static_cast<float>(brick_size) - all(static_cast<float>(ghost));
    const Float3 last = level.shape - all(1) - first;
    const auto far = static_cast<float>(edge - 1);
    const Float3 to_array{1 / level.scale.x, 1 / level.scale.y, 1 / level.scale.z};
    return {to_array,
            all(-0.5F) - first - level.offset * to_array,
            {greatest(-first.x, 0), greatest(-first.y, 0), greatest(-first.z, 0)},
            {least(last.x, far), least(last.y, far), least(last.z, far)},
            edge,
            edge * edge,
            edge - 2};
  }

  BRICKCACHE_INLINE const Page* look_up(std::uint64_t key) const {
    for (std::uint32_t place = hash_of(key);; ++place) {
      const Page* page = &pages[place & page_mask];
      if (page->key == key) return page;
      if (page->key == 0) return nullptr;
    }
  }

  // Both look first: nearly always another ray has been here already.

  BRICKCACHE_INLINE void record_use(std::uint32_t id) const {
#ifdef __CUDA_ARCH__
    if (used[id] == 0) used[id] = 1;
#else
    const std::atomic_ref<std::uint8_t> mark(used[id]);
    if (mark.load(std::memory_order_relaxed) == 0) mark.store(1, std::memory_order_relaxed);
#endif
  }

  /// A miss that finds no place is met again in a later frame.
  BRICKCACHE_INLINE void record_miss(std::uint64_t key) const {
    for (std::uint32_t probe = 0; probe < 8; ++probe) {
      std::uint64_t* place = &misses[(hash_of(key) + probe) % kMissPlaces];
#ifdef __CUDA_ARCH__
      std::uint64_t there = *place;
      if (there == 0) there = atomicCAS(reinterpret_cast<unsigned long long*>(place), 0, key);
#else
      const std::atomic_ref<std::uint64_t> shared(*place);
      std::uint64_t there = shared.load(std::memory_order_relaxed);
      if (there == 0) shared.compare_exchange_strong(there, key, std::memory_order_relaxed);
#endif
      if (there == 0 || there == key) return;
    }
  }
};

/// The view in a `brickcache_frame` of the C interface.
template <class Frame>
BRICKCACHE_INLINE DeviceView view_of(const Frame& frame) {
  static_assert(sizeof frame.opaque >= sizeof(DeviceView));
  DeviceView view;
  std::memcpy(static_cast<void*>(&view), frame.opaque, sizeof view);
  return view;
}

}  // namespace brickcache
