// What a renderer's kernels see of a view. The same code runs on CPU threads against the host back end.
//
// Positions count voxels of level 0, at every level: voxel i spans i to i + 1, and its value stands at
// i + 0.5. Samples clamp to the volume, so the zeros beyond it never show.
#pragma once

#include <atomic>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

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

// Each is a single instruction. If `a` is NaN, they give `b`.
#ifdef __CUDA_ARCH__
BRICKCACHE_INLINE float least(float a, float b) {
  return fminf(a, b);
}
BRICKCACHE_INLINE float greatest(float a, float b) {
  return fmaxf(a, b);
}
#else
BRICKCACHE_INLINE float least(float a, float b) {
  return a < b ? a : b;
}
BRICKCACHE_INLINE float greatest(float a, float b) {
  return a > b ? a : b;
}
#endif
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
  BRICKCACHE_INLINE Float3 clamp(Float3 at) const {
    return {clamped(at.x, lo.x, hi.x), clamped(at.y, lo.y, hi.y), clamped(at.z, lo.z, hi.z)};
  }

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
    const Float3 in = clamp(at);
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

namespace shading {

// NOLINTBEGIN(readability-identifier-naming): they are GLSL's names.
using uint = std::uint32_t;
using vec3 = Float3;

struct alignas(8) uvec2 {
  uint x;
  uint y;
};
// NOLINTEND(readability-identifier-naming)

#include "shading/layout.h"

/// Where a view's tables are.
struct Tables : bc_Settings {
  BRICKCACHE_INLINE Tables() : bc_Settings() {}

  const bc_Level* levels = nullptr;
  const bc_Page* pages = nullptr;
  const float* preview = nullptr;
  uint* used = nullptr;    ///< A bit for each page.
  uint* misses = nullptr;  ///< A hash set of keys.
  const char* pool = nullptr;
  unsigned long long filtered_atlas = 0;  ///< These two are CUDA's texture objects.
  unsigned long long stored_atlas = 0;
};

#define BC_FUNCTION BRICKCACHE_INLINE
#define BC_PURE static BRICKCACHE_INLINE

struct Lookup {
  const Tables& bc_view;

  BC_PURE float bc_infinity() { return INFINITY; }
  BC_PURE uvec2 bc_pair(uint x, uint y) { return {x, y}; }
  BC_PURE vec3 bc_xyz(float x, float y, float z) { return {x, y, z}; }
  BC_PURE vec3 bc_all(float value) { return {value, value, value}; }
  BC_PURE float bc_min(float a, float b) { return least(a, b); }
  BC_PURE float bc_max(float a, float b) { return greatest(a, b); }
  BC_PURE vec3 bc_min(vec3 a, vec3 b) { return {least(a.x, b.x), least(a.y, b.y), least(a.z, b.z)}; }
  BC_PURE vec3 bc_max(vec3 a, vec3 b) { return {greatest(a.x, b.x), greatest(a.y, b.y), greatest(a.z, b.z)}; }

  /// So that a GPU loads 16 bytes at a time.
  template <class T>
  BC_PURE T loaded(const T* entry) {
    return *static_cast<const T*>(__builtin_assume_aligned(entry, 16));
  }
  BC_FUNCTION bc_Level bc_level_at(int level) const { return loaded(bc_view.levels + level); }
  BC_FUNCTION bc_Page bc_page_at(uint place) const { return loaded(bc_view.pages + place); }

  // Both look first: nearly always another ray has been here already.

  BC_FUNCTION void bc_note_use(uint id) const {
    const uint bit = 1U << id % 32;
#ifdef __CUDA_ARCH__
    if ((bc_view.used[id / 32] & bit) == 0) atomicOr(&bc_view.used[id / 32], bit);
#else
    const std::atomic_ref<uint> marks(bc_view.used[id / 32]);
    if ((marks.load(std::memory_order_relaxed) & bit) == 0) marks.fetch_or(bit, std::memory_order_relaxed);
#endif
  }

  /// True if that word of the misses has the value now.
  BC_FUNCTION bool bc_claim(uint word, uint value) const {
#ifdef __CUDA_ARCH__
    uint there = bc_view.misses[word];
    if (there == 0) there = atomicCAS(&bc_view.misses[word], 0, value);
#else
    const std::atomic_ref<uint> shared(bc_view.misses[word]);
    uint there = shared.load(std::memory_order_relaxed);
    if (there == 0) shared.compare_exchange_strong(there, value, std::memory_order_relaxed);
#endif
    return there == 0 || there == value;
  }

#include "shading/lookup.h"
};

#undef BC_FUNCTION
#undef BC_PURE

/// An atlas has integers as unsigned ones, with the sign bit flipped.
template <class Voxel>
struct Texels {
  static constexpr bool kFilterable = sizeof(Voxel) <= 2 || std::is_same_v<Voxel, float>;
  using Stored = std::conditional_t<sizeof(Voxel) == 1, std::uint8_t,
                                    std::conditional_t<sizeof(Voxel) == 2, std::uint16_t, float>>;
  static constexpr float kScale = sizeof(Voxel) == 1 ? 255 : sizeof(Voxel) == 2 ? 65535 : 1;
  static constexpr int kBias =
      sizeof(Voxel) <= 2 && std::is_signed_v<Voxel> ? (sizeof(Voxel) == 1 ? 128 : 32768) : 0;
};

}  // namespace shading

/// The best that the view has for one brick's space. Find it once, and sample it until the ray leaves.
template <class Voxel>
class ViewBrick {
 public:
  static constexpr int kPreview = shading::bc_preview;

  /// There is nothing to sample: no value here is visible, or nothing has arrived yet.
  BRICKCACHE_INLINE bool empty() const { return source_ == From::none; }

  /// The level that samples come from: the wanted one, a coarser one, or `kPreview`.
  BRICKCACHE_INLINE int level() const { return level_; }

  /// No sample lies outside it. Nor does any voxel of level 0 in this space, if `ranges_cover_level_0`.
  BRICKCACHE_INLINE ValueRange range() const { return range_; }

  /// The t at which `origin + t * direction` leaves this space. An empty one may span many bricks.
  BRICKCACHE_INLINE float exit(Float3 origin, Float3 direction) const {
    return shading::Lookup::bc_exit_of(near_, far_, origin, direction);
  }

  // These require `!empty()` and a position in this space. For a wider tap, find its own brick.

  BRICKCACHE_INLINE float nearest(Float3 position) const {
    return source_ == From::preview ? lattice_.nearest(preview(), lattice_.locate(position))
                                    : static_cast<float>(voxel(position));
  }

  /// The nearest voxel as it is stored. Not for the preview.
  BRICKCACHE_INLINE Voxel voxel(Float3 position) const {
    const Float3 at = lattice_.locate(position);
#ifdef __CUDA_ARCH__
    if (in_atlas()) {
      const Float3 in = lattice_.clamp(at);
      return static_cast<Voxel>(tex3D<typename Texels::Stored>(stored_, in.x, in.y, in.z) - Texels::kBias);
    }
#endif
    return lattice_.nearest(voxels(), at);
  }

  BRICKCACHE_INLINE float trilinear(Float3 position) const {
    const Float3 at = lattice_.locate(position);
    if (in_atlas()) return filtered(lattice_.clamp(at)) * Texels::kScale - Texels::kBias;
    return source_ == From::preview ? lattice_.trilinear(preview(), at) : lattice_.trilinear(voxels(), at);
  }

  /// For each voxel of level 0.
  BRICKCACHE_INLINE Float3 gradient(Float3 position) const {
    const Float3 at = lattice_.locate(position);
    if (in_atlas()) {
      const Float3 half{0.5F, 0.5F, 0.5F};
      const Float3 in = lattice_.clamp(at);
      const Float3 after = lattice_.clamp(at + half);
      const Float3 before = lattice_.clamp(at - half);
      return Float3{filtered({after.x, in.y, in.z}) - filtered({before.x, in.y, in.z}),
                    filtered({in.x, after.y, in.z}) - filtered({in.x, before.y, in.z}),
                    filtered({in.x, in.y, after.z}) - filtered({in.x, in.y, before.z})} *
             lattice_.to_array * Texels::kScale;
    }
    return source_ == From::preview ? lattice_.gradient(preview(), at) : lattice_.gradient(voxels(), at);
  }

 private:
  friend struct DeviceView;
  using Texels = shading::Texels<Voxel>;
  enum class From : int { none, preview, slot, atlas };

  BRICKCACHE_INLINE const Voxel* voxels() const { return static_cast<const Voxel*>(voxels_); }
  BRICKCACHE_INLINE const float* preview() const { return static_cast<const float*>(voxels_); }

#ifdef __CUDA_ARCH__
  BRICKCACHE_INLINE bool in_atlas() const { return Texels::kFilterable && source_ == From::atlas; }
  BRICKCACHE_INLINE float filtered(Float3 at) const { return tex3D<float>(filtered_, at.x, at.y, at.z); }
#else
  BRICKCACHE_INLINE static bool in_atlas() { return false; }
  BRICKCACHE_INLINE static float filtered(Float3 /*at*/) { return 0; }
#endif

  From source_ = From::none;
  const void* voxels_ = nullptr;
  unsigned long long filtered_ = 0;
  unsigned long long stored_ = 0;
  Lattice<int> lattice_;
  int level_ = kPreview;
  ValueRange range_{-INFINITY, INFINITY};
  Float3 near_{-INFINITY, -INFINITY, -INFINITY};
  Float3 far_{INFINITY, INFINITY, INFINITY};
};

/// What `View::begin_frame` returns. Pass it to kernels by value; it is good until `end_frame`.
/// shading/layout.h has its `shape`, `spacing` and other settings.
struct DeviceView : shading::Tables {
  using Level = shading::bc_Level;

  /// The footprint from which `level_for` gives this level, or a coarser one. Infinite past the last.
  BRICKCACHE_INLINE float footprint_of(int level) const {
    return shading::Lookup{*this}.bc_footprint_of(level);
  }

  /// The coarsest level whose voxels are no larger than a pixel of this width, in world units. It is
  /// coarser still while the view wants more than it has room for.
  BRICKCACHE_INLINE int level_for(float footprint) const {
    return shading::Lookup{*this}.bc_level_for(footprint);
  }

  /// Falls back to the finest resident level, and then to the preview. Records the use and the misses.
  /// `Voxel` must be the volume's type.
  template <class Voxel>
  BRICKCACHE_INLINE ViewBrick<Voxel> find(Float3 position, int level) const {
    using From = ViewBrick<Voxel>::From;
    const shading::bc_Found found = shading::Lookup{*this}.bc_look_up(position, level);
    const bool is_preview = found.level == shading::bc_preview;
    ViewBrick<Voxel> brick;
    brick.source_ = found.place == shading::bc_no_voxels ? From::none
                    : is_preview                         ? From::preview
                    : in_atlas != 0                      ? From::atlas
                                                         : From::slot;
    brick.voxels_ = preview;
    if (brick.source_ == From::slot) brick.voxels_ = pool + std::uint64_t{found.place} * 256;
    brick.filtered_ = filtered_atlas;
    brick.stored_ = stored_atlas;
    const int side = is_preview ? shading::bc_preview_side : brick_size + 2 * ghost;
    // A texture has its values in the middle of its texels.
    const Float3 lift = shading::Lookup::bc_all(brick.source_ == From::atlas ? 0.5F : 0);
    brick.lattice_ = {
        found.to_array, found.shift + lift, found.first + lift, found.last + lift, side, side * side,
        side - 2};
    brick.level_ = found.level;
    brick.range_ = {found.lo, found.hi};
    brick.near_ = found.near;
    brick.far_ = found.far;
    return brick;
  }

  /// One trilinear sample anywhere, or `otherwise` where the brick is `empty`.
  template <class Voxel>
  BRICKCACHE_INLINE float sample(Float3 position, int level, float otherwise) const {
    const ViewBrick<Voxel> brick = find<Voxel>(position, level);
    return brick.empty() ? otherwise : brick.trilinear(position);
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
