// What the attributes of the CF conventions say of an array's values. NetCDF and xarray's Zarr have the same.
#pragma once

#include <functional>

#include "cache/source/source.h"

namespace brickcache {

/// An attribute's values, each as text. Empty if there is no such attribute.
using AttributeTexts = std::function<std::vector<std::string>(const char* name)>;

/// Sets the scale, the offset and the missing values, of which `fill` is one unless `_FillValue` gives
/// another. Returns the type that the stored bits are meant as. Throws `unreadable` for an attribute that
/// makes no sense.
StoredType apply_value_marks(VolumeInfo& info, StoredType stored, const AttributeTexts& attribute,
                             double fill, bool of_netcdf_or_xarray);

}  // namespace brickcache
