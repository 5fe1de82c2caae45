// What programs mean by the groups and attributes of their HDF5 files.
#pragma once

#include "cache/source/hdf5_array.h"
#include "cache/source/placement.h"

namespace brickcache {

/// These give nothing unless the file has their layout.
std::optional<Source> open_imaris(const Opening& opening, const Hdf5File& file);
std::optional<Source> open_bdv(const Opening& opening, const Hdf5File& file);

/// From ilastik's axistags, NetCDF's and HDF5's dimension scales and labels, or NeXus's axes.
std::vector<AxisMeaning> hdf5_axes(const Hdf5File& file, const Hdf5Array& array);

/// The array that a NeXus file marks as the one to show, or "".
std::string nexus_signal(const Hdf5File& file, const std::vector<std::string>& candidates);

/// For a layout that keeps each time point and channel in an array of its own.
Axes separate_volumes(const VolumeSpec& spec, std::uint64_t time_points, std::uint64_t channels);

}  // namespace brickcache
