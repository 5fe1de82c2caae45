// What programs mean by the groups and attributes of their HDF5 files.
#pragma once

#include "cache/source/hdf5/array.h"
#include "cache/source/placement.h"

namespace brickcache {

/// These give nothing unless the file has their layout.
std::optional<Source> open_imaris(const Opening& opening, const Hdf5File& file);
std::optional<Source> open_bdv(const Opening& opening, const Hdf5File& file);
std::optional<Source> open_minc(const Opening& opening, const Hdf5File& file);

/// The scale of each axis. 0 where it has none.
std::vector<Hdf5Id> dimension_scales(const Hdf5Array& array);

/// The shape that NetCDF gives it. An unlimited axis is as long as the longest variable along it, and the
/// rest of a shorter one is fill.
StoredIndex netcdf_shape(const Hdf5File& file, const Hdf5Array& array);
std::unique_ptr<Array> open_filled_out(Hdf5Array array, const StoredIndex& shape, const VolumeSpec& spec,
                                       Files& files);

/// From ilastik's axistags, NetCDF's and HDF5's dimension scales and labels, or NeXus's axes.
std::vector<AxisMeaning> hdf5_axes(const Hdf5File& file, const Hdf5Array& array, const StoredIndex& shape);

/// The array that a NeXus file marks as the one to show, or "".
std::string nexus_signal(const Hdf5File& file, const std::vector<std::string>& candidates);

}  // namespace brickcache
