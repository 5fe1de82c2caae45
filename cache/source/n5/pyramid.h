// A dataset, or a group of the datasets s0, s1 and so on, and what their attributes say of where they lie.
#pragma once

#include <nlohmann/json.hpp>

#include "cache/source/n5/dataset.h"
#include "cache/source/placement.h"

namespace brickcache {

class N5Pyramid {
 public:
  /// The groups above it give defaults for the attributes that place it.
  N5Pyramid(std::shared_ptr<ObjectStore> store, const std::string& prefix);

  /// Adds the levels, and describes the axes.
  void open(const VolumeSpec& spec, Source& source) const;

  std::vector<AxisMeaning> meanings(std::size_t level = 0) const;

  /// How many voxels of the full resolution one of this level spans, along each stored axis. Empty if nothing
  /// says.
  std::vector<double> factors(std::size_t level) const;

 private:
  struct Level {
    std::string prefix;
    nlohmann::json attributes;
    N5Format format;
  };

  nlohmann::json attribute(std::size_t level, const char* name) const;
  void place(LevelInfo& level, std::size_t index, const LevelInfo& finest, const std::string& letters) const;

  std::shared_ptr<ObjectStore> store_;
  nlohmann::json inherited_ = nlohmann::json::object();
  std::vector<Level> levels_;
  std::optional<std::size_t> first_row_;  // In a table of factors that it inherits.
};

inline constexpr const char* kN5Attributes = "attributes.json";

bool is_n5_dataset(const nlohmann::json& attributes);

}  // namespace brickcache
