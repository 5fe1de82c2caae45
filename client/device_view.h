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
    return blend(voxels, clamp(at));
  }

  /// For a place that is clamped.
  template <class Voxel>
  BRICKCACHE_INLINE float blend(const Voxel* voxels, Float3 in) const {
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
  template <class Sample>
  BRICKCACHE_INLINE Float3 slope(Float3 at, Sample sample) const {
    const Float3 half{0.5F, 0.5F, 0.5F};
    const Float3 in = clamp(at);
    const Float3 after = clamp(at + half);
    const Float3 before = clamp(at - half);
    return Float3{sample({after.x, in.y, in.z}) - sample({before.x, in.y, in.z}),
                  sample({in.x, after.y, in.z}) - sample({in.x, before.y, in.z}),
                  sample({in.x, in.y, after.z}) - sample({in.x, in.y, before.z})} *
           to_array;
  }

  template <class Voxel>
  BRICKCACHE_INLINE Float3 gradient(const Voxel* voxels, Float3 at) const {
    return slope(at, [&](Float3 tap) { return blend(voxels, tap); });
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

/// As `Lattice::trilinear`, for a place that is clamped. It is slow, but takes few of a kernel's registers.
BRICKCACHE_INLINE float blend_preview(const float* cells, Float3 at) {
  const Float3 first{floorf(at.x), floorf(at.y), floorf(at.z)};
  float sum = 0;
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
  for (unsigned corner = 0; corner < 8; ++corner) {
    const Float3 cell = first + Float3{static_cast<float>(corner & 1), static_cast<float>(corner >> 1 & 1),
                                       static_cast<float>(corner >> 2)};
    sum += (1 - fabsf(at.x - cell.x)) * (1 - fabsf(at.y - cell.y)) * (1 - fabsf(at.z - cell.z)) *
           cells[static_cast<int>((cell.z * bc_preview_side + cell.y) * bc_preview_side + cell.x)];
  }
  return sum;
}

}  // namespace shading

/// Where a kernel expects a view's bricks. One that is compiled for a single place needs fewer registers, and
/// is quicker.
enum class Where { anywhere, in_slots, in_atlas };

/// The best that the view has for one brick's space. Find it once, and sample it until the ray leaves.
template <class Voxel, Where kWhere = Where::anywhere>
class ViewBrick {
 public:
  static constexpr int kPreview = shading::bc_preview;

  ViewBrick() = default;

  BRICKCACHE_INLINE ViewBrick(const shading::Tables& view, const shading::bc_Found& found)
      : empty_(found.place == shading::bc_no_voxels),
        view_in_atlas_(view.in_atlas != 0),
        level_(found.level),
        range_{found.lo, found.hi},
        gain_(found.gain),
        base_(found.base),
        near_(found.near),
        far_(found.far),
        voxels_(view.preview),
        filtered_(view.filtered_atlas),
        stored_(view.stored_atlas) {
    if (!has_atlas() && !is_preview() && !empty_) voxels_ = view.pool + std::uint64_t{found.place} * 256;
    const int side = is_preview() ? shading::bc_preview_side : view.brick_size + 2 * view.ghost;
    // A texture has its values in the middle of its texels.
    const Float3 lift = shading::Lookup::bc_all(has_atlas() && !is_preview() ? 0.5F : 0);
    lattice_ = {found.to_array, found.shift + lift, found.first + lift, found.last + lift, side, side * side,
                side - 2};
  }

  /// There is nothing to sample: no value here is visible, or nothing has arrived yet.
  BRICKCACHE_INLINE bool empty() const { return empty_; }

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
    if (!is_preview()) return static_cast<float>(voxel(position));
    const Float3 at = lattice_.clamp(lattice_.locate(position)) + Float3{0.5F, 0.5F, 0.5F};
    return preview()[static_cast<int>(
        (floorf(at.z) * shading::bc_preview_side + floorf(at.y)) * shading::bc_preview_side + floorf(at.x))];
  }

  /// The nearest voxel as it is stored. Not for the preview.
  BRICKCACHE_INLINE Voxel voxel(Float3 position) const {
    const Float3 at = lattice_.locate(position);
    if (!has_atlas()) return lattice_.nearest(voxels(), at);
    const float texel = fetch(stored_, lattice_.clamp(at));
    return static_cast<Voxel>(sizeof(Voxel) <= 2 ? rintf(texel * gain_ + base_) : texel);
  }

  BRICKCACHE_INLINE float trilinear(Float3 position) const {
    const Float3 at = lattice_.locate(position);
    if (is_preview()) return shading::blend_preview(preview(), lattice_.clamp(at));
    return has_atlas() ? fetch(filtered_, lattice_.clamp(at)) * gain_ + base_
                       : lattice_.trilinear(voxels(), at);
  }

  /// For each voxel of level 0.
  BRICKCACHE_INLINE Float3 gradient(Float3 position) const {
    const Float3 at = lattice_.locate(position);
    if (is_preview())
      return lattice_.slope(at, [&](Float3 tap) { return shading::blend_preview(preview(), tap); });
    if (has_atlas()) return lattice_.slope(at, [&](Float3 tap) { return fetch(filtered_, tap); }) * gain_;
    return lattice_.gradient(voxels(), at);
  }

 private:
  BRICKCACHE_INLINE bool is_preview() const { return level_ == kPreview; }
  BRICKCACHE_INLINE const Voxel* voxels() const { return static_cast<const Voxel*>(voxels_); }
  BRICKCACHE_INLINE const float* preview() const { return static_cast<const float*>(voxels_); }

#ifdef __CUDA_ARCH__
  BRICKCACHE_INLINE bool has_atlas() const {
    constexpr bool kFilterable = sizeof(Voxel) <= 2 || std::is_same_v<Voxel, float>;
    return kFilterable && (kWhere == Where::anywhere ? view_in_atlas_ : kWhere == Where::in_atlas);
  }
  BRICKCACHE_INLINE static float fetch(unsigned long long texture, Float3 at) {
    return tex3D<float>(texture, at.x, at.y, at.z);
  }
#else
  BRICKCACHE_INLINE static bool has_atlas() { return false; }
  BRICKCACHE_INLINE static float fetch(unsigned long long /*texture*/, Float3 /*at*/) { return 0; }
#endif

  bool empty_ = true;
  bool view_in_atlas_ = false;
  int level_ = kPreview;
  ValueRange range_{-INFINITY, INFINITY};
  float gain_ = 1;
  float base_ = 0;
  Float3 near_{-INFINITY, -INFINITY, -INFINITY};
  Float3 far_{INFINITY, INFINITY, INFINITY};
  const void* voxels_ = nullptr;
  unsigned long long filtered_ = 0;
  unsigned long long stored_ = 0;
  Lattice<int> lattice_;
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
  /// `Voxel` must be the volume's type, and `kWhere` must agree with `in_atlas`.
  template <class Voxel, Where kWhere = Where::anywhere>
  BRICKCACHE_INLINE ViewBrick<Voxel, kWhere> find(Float3 position, int level) const {
    return {*this, shading::Lookup{*this}.bc_look_up(position, level)};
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
