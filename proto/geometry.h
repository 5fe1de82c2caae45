// Coordinates and boxes. The unit is part of the type, so bricks cannot be passed for voxels.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

namespace brickcache {

inline constexpr int kAxes = 3;

/// A position or a shape. Axis 0 is z, the slowest in memory.
template <class Unit>
struct Coord {
  std::int64_t z = 0;
  std::int64_t y = 0;
  std::int64_t x = 0;

  static constexpr Coord all(std::int64_t n) { return {n, n, n}; }

  /// Builds a coordinate from `value(axis)`.
  template <class F>
  static constexpr Coord per_axis(F value) {
    return {value(0), value(1), value(2)};
  }

  constexpr std::int64_t& operator[](int axis) { return axis == 0 ? z : axis == 1 ? y : x; }
  constexpr std::int64_t operator[](int axis) const { return axis == 0 ? z : axis == 1 ? y : x; }
  constexpr std::int64_t product() const { return z * y * x; }

  friend constexpr bool operator==(const Coord&, const Coord&) = default;
  friend constexpr Coord operator+(Coord a, Coord b) { return {a.z + b.z, a.y + b.y, a.x + b.x}; }
  friend constexpr Coord operator*(Coord a, Coord b) { return {a.z * b.z, a.y * b.y, a.x * b.x}; }
  friend constexpr Coord operator-(Coord a, Coord b) { return {a.z - b.z, a.y - b.y, a.x - b.x}; }
};

/// The cells from `lo` up to, but not including, `hi`.
template <class Unit>
struct Box {
  using Point = Coord<Unit>;
  Point lo;
  Point hi;

  constexpr Point shape() const { return hi - lo; }
  constexpr bool empty() const { return hi.z <= lo.z || hi.y <= lo.y || hi.x <= lo.x; }
  constexpr std::int64_t count() const { return empty() ? 0 : shape().product(); }
  constexpr Box grown(std::int64_t n) const { return {lo - Point::all(n), hi + Point::all(n)}; }

  constexpr bool contains(Point p) const {
    return lo.z <= p.z && p.z < hi.z && lo.y <= p.y && p.y < hi.y && lo.x <= p.x && p.x < hi.x;
  }

  /// Where `p` lies in a dense array of this box, x fastest.
  constexpr std::size_t index_of(Point p) const {
    return static_cast<std::size_t>(((p.z - lo.z) * (hi.y - lo.y) + (p.y - lo.y)) * (hi.x - lo.x) +
                                    (p.x - lo.x));
  }

  /// Calls `visit(point)` for each cell, in the order of `index_of`.
  template <class F>
  constexpr void for_each(F visit) const {
    for (std::int64_t z = lo.z; z < hi.z; ++z) {
      for (std::int64_t y = lo.y; y < hi.y; ++y) {
        for (std::int64_t x = lo.x; x < hi.x; ++x) visit(Point{z, y, x});
      }
    }
  }

  friend constexpr bool operator==(const Box&, const Box&) = default;

  /// The intersection.
  friend constexpr Box operator&(const Box& a, const Box& b) {
    return {Point::per_axis([&](int i) { return std::max(a.lo[i], b.lo[i]); }),
            Point::per_axis([&](int i) { return std::min(a.hi[i], b.hi[i]); })};
  }
};

struct VoxelUnit;
struct BrickUnit;
using VoxelCoord = Coord<VoxelUnit>;
using VoxelBox = Box<VoxelUnit>;
using BrickCoord = Coord<BrickUnit>;
using BrickBox = Box<BrickUnit>;

constexpr std::int64_t floor_div(std::int64_t a, std::int64_t b) {
  return a / b - (a % b < 0 ? 1 : 0);
}

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) {
  return -floor_div(-a, b);
}

/// A regular grid laid over a box's space: bricks, chunks and tiles are each one.
template <class Cell, class Unit = VoxelUnit>
struct Grid {
  Coord<Unit> step;
  Coord<Unit> origin{};

  constexpr Box<Unit> cell(Coord<Cell> at) const {
    const auto lo = Coord<Unit>::per_axis([&](int i) { return origin[i] + at[i] * step[i]; });
    return {lo, lo + step};
  }

  constexpr Box<Cell> cells_touching(const Box<Unit>& box) const {
    if (box.empty()) return {};
    return {Coord<Cell>::per_axis([&](int i) { return floor_div(box.lo[i] - origin[i], step[i]); }),
            Coord<Cell>::per_axis([&](int i) { return ceil_div(box.hi[i] - origin[i], step[i]); })};
  }
};

/// The daemon's brick: a core of `size` voxels a side, and `ghost` more all round.
struct BrickFormat {
  int size = 64;
  int ghost = 1;

  constexpr std::int64_t edge() const { return size + 2 * ghost; }
  constexpr std::size_t voxels() const { return static_cast<std::size_t>(edge() * edge() * edge()); }

  /// The voxels that a brick owns.
  constexpr VoxelBox core(BrickCoord at) const { return grid().cell(at); }
  constexpr VoxelBox core(const BrickBox& bricks) const { return {core(bricks.lo).lo, core(bricks.hi).lo}; }

  /// The voxels that a brick holds: its core and its ghost layer.
  constexpr VoxelBox extent(BrickCoord at) const { return core(at).grown(ghost); }

  /// The bricks whose cores make up `region`.
  constexpr BrickBox covering(const VoxelBox& region) const { return grid().cells_touching(region); }

  /// The bricks that hold any voxel of `region`, if only in their ghost layer.
  constexpr BrickBox touching(const VoxelBox& region) const {
    return region.empty() ? BrickBox{} : covering(region.grown(ghost));
  }

 private:
  constexpr Grid<BrickUnit> grid() const { return {VoxelCoord::all(size)}; }
};

/// "z,y,x", as the command line writes a position.
template <class Unit>
std::string to_string(Coord<Unit> c) {
  return std::to_string(c.z) + "," + std::to_string(c.y) + "," + std::to_string(c.x);
}

/// "z x y x x", as a shape is shown.
template <class Unit>
std::string shape_text(Coord<Unit> c) {
  return std::to_string(c.z) + " x " + std::to_string(c.y) + " x " + std::to_string(c.x);
}

/// "z0:z1,y0:y1,x0:x1", as the command line writes a region.
template <class Unit>
std::string to_string(const Box<Unit>& box) {
  const auto range = [&](int i) { return std::to_string(box.lo[i]) + ":" + std::to_string(box.hi[i]); };
  return range(0) + "," + range(1) + "," + range(2);
}

}  // namespace brickcache
