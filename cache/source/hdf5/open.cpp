// Chooses the layout of an HDF5 file or, if it has none that is known, the array.
#include <fmt/format.h>

#include "cache/source/formats.h"
#include "cache/source/hdf5/layouts.h"
#include "cache/source/value_marks.h"

namespace brickcache {
namespace {

bool is_candidate(const Hdf5File::Dataset& dataset) {
  return (dataset.numbers && dataset.shape.size() >= kAxes) || !dataset.lost.empty();
}

/// The candidates or, if there are none, the rest.
std::string listing_of(std::vector<Hdf5File::Dataset> datasets) {
  constexpr std::size_t kMaxListed = 20;
  if (std::ranges::any_of(datasets, is_candidate)) std::erase_if(datasets, std::not_fn(is_candidate));
  std::string text = datasets.empty() ? "" : ". It holds:";
  for (const auto& each : std::span(datasets).first(std::min(datasets.size(), kMaxListed))) {
    text += fmt::format("\n  {}  ({})", each.name.substr(0, 400),
                        !each.lost.empty()
                            ? each.lost
                            : stored_shape_text(each.shape) + (each.numbers ? "" : ", not plain numbers"));
  }
  if (datasets.size() > kMaxListed) text += fmt::format("\n  and {} more", datasets.size() - kMaxListed);
  return text;
}

std::vector<std::string> candidates_of(const std::vector<Hdf5File::Dataset>& datasets) {
  std::vector<std::string> names;
  for (const auto& dataset : datasets) {
    if (is_candidate(dataset)) names.push_back(dataset.name);
  }
  return names;
}

std::string default_array(const Opening& opening, const Hdf5File& file,
                          std::vector<std::string>& candidates) {
  const std::vector<Hdf5File::Dataset> datasets = file.datasets();
  candidates = candidates_of(datasets);
  opening.found(candidates);
  if (candidates.size() == 1) return candidates[0];
  if (std::string signal = nexus_signal(file, candidates); !signal.empty()) return signal;
  if (candidates.empty())
    throw Error(ErrorCode::not_found,
                "it has no 3D array of numbers (a 2D array needs --array)" + listing_of(datasets));
  throw Error(ErrorCode::ambiguous, fmt::format("it has {} candidate arrays, so choose one with --array{}",
                                                candidates.size(), listing_of(datasets)));
}

std::vector<std::string> values_as_texts(hid_t object, const char* attribute) {
  std::vector<std::string> texts = hdf5_texts(object, attribute);
  if (!texts.empty()) return texts;
  std::ranges::transform(hdf5_numbers(object, attribute), std::back_inserter(texts),
                         [](double number) { return fmt::format("{}", number); });
  if (texts.empty() && H5Aexists(object, attribute) > 0) texts = {""};
  return texts;
}

Hdf5Array named_array(const Hdf5File& file, const std::string& name) {
  try {
    return {file, name};
  } catch (const Error& error) {
    if (error.code() != ErrorCode::not_found) throw;
    throw Error(error.code(), error.what() + listing_of(file.datasets()));
  }
}

}  // namespace

void prepare_hdf5() {
  start_hdf5();
}

Source open_hdf5(const Opening& opening) {
  VolumeSpec spec = opening.spec;
  const Hdf5File file(spec.path, opening.files);
  if (spec.array.empty()) {
    if (auto source = open_imaris(opening, file)) return std::move(*source);
    if (auto source = open_bdv(opening, file)) return std::move(*source);
    if (auto source = open_minc(opening, file)) return std::move(*source);
  }
  Source source;
  // Only the array's own files are part of the volume, and not those that the search passes through.
  Files searched;
  Hdf5Array array = named_array(
      file, spec.array.empty() ? default_array(opening, Hdf5File(spec.path, searched), source.info.arrays)
                               : spec.array);
  spec.array = array.name;
  const StoredIndex shape = netcdf_shape(file, array);
  std::vector<AxisMeaning> meanings = hdf5_axes(file, array, shape);
  const Axes axes(shape, spec, declared_axes(meanings));
  // As Fiji's HDF5 plugin writes it.
  const std::vector<double> micrometers = hdf5_numbers(array.dataset.get(), "element_size_um");
  for (std::size_t i = 0; i < meanings.size() && micrometers.size() == kAxes; ++i) {
    const std::size_t place = std::string_view("zyx").find(axes.names()[i]);
    if (place != std::string_view::npos)
      meanings[i] = {meanings[i].name, micrometers[place], 0, "micrometer"};
  }
  describe_axes(source.info, spec, axes, meanings);
  source.info.format = H5Aexists(file.id(), "_NCProperties") > 0 ? "NetCDF-4" : "HDF5";
  if (H5Aexists(array.dataset.get(), "MATLAB_class") > 0)
    source.info.note =
        "MATLAB stores its axes reversed: its A(i, j, k) is at z = k - 1, y = j - 1, x = i - 1.";
  // NetCDF has a default marker for each type but bytes, which it makes the dataset's fill value.
  double fill = NAN;
  H5D_fill_value_t defined{};
  if (source.info.format != "HDF5" && width_of(array.type) > 1 &&
      H5Pfill_value_defined(array.creation.get(), &defined) >= 0 && defined == H5D_FILL_VALUE_USER_DEFINED)
    H5Pget_fill_value(array.creation.get(), H5T_NATIVE_DOUBLE, &fill);
  array.stored =
      apply_value_marks(source.info, array.stored, std::bind_front(values_as_texts, array.dataset.get()),
                        fill, source.info.format != "HDF5");
  const bool cut_short = shape != array.shape;
  source.add_level(cut_short ? open_filled_out(std::move(array), shape, source.info.spec, opening.files)
                             : open_hdf5_voxels(std::move(array), axes, opening.files));
  return source;
}

}  // namespace brickcache
