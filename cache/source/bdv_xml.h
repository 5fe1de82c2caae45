// BigDataViewer's XML file, which names an HDF5 file or an N5 folder, and says where each view of it lies.
#pragma once

#include <pugixml.hpp>

#include "cache/source/source.h"

namespace brickcache {

struct BdvXml {
  BdvXml(const std::string& path, Files& files);

  /// `factors` are those of the finest stored level, which need not be 1.
  void place(VolumeInfo& info, std::int64_t time, std::int64_t setup,
             const std::array<double, kAxes>& factors) const;

  pugi::xml_node sequence() const { return document.child("SpimData").child("SequenceDescription"); }

  pugi::xml_document document;
  std::string format;
  std::string data_path;
};

}  // namespace brickcache
