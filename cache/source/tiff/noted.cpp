// tifffile's own layout. The first page of each series notes an array's shape, and perhaps its axes. The
// array is the pages' samples in their stored order, so a page need not be a plane of it.
#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <set>

#include "cache/source/chunked.h"
#include "cache/source/formats.h"
#include "cache/source/raw/raw_array.h"
#include "cache/source/tiff/layouts.h"
#include "proto/byte_size.h"
#include "util/text.h"

namespace brickcache {
namespace {

struct Series {
  StoredIndex shape;
  std::string letters;  ///< In lower case, with '?' where none is given.
  std::string name;
  bool is_run = false;  ///< It has one page, and the other planes straight after that.
  PageFormat page{};
  std::uint64_t first_page = 0;
  std::uint64_t planes = 0;  ///< 0 if the shape is not made of such pages.

  std::uint64_t pages() const { return is_run ? 1 : planes; }
  bool has_other_axes() const { return letters.find_first_of("tc") != std::string::npos; }
  bool is_like(const Series& other) const {
    return shape == other.shape && letters == other.letters && page == other.page && !is_run && !other.is_run;
  }
};

std::uint64_t samples_in(const PageFormat& page) {
  return bytes_in({static_cast<std::uint64_t>(page.height), static_cast<std::uint64_t>(page.width)},
                  page.samples);
}

std::optional<Series> note_in(std::string text) {
  if (text.starts_with("shape=("))
    text = fmt::format(R"({{"shape":[{}]}})", fmt::join(words_of(trimmed(text).substr(7), "L,) "), ","));
  const auto note = nlohmann::json::parse(trimmed(text), nullptr, false);
  if (!note.is_object() || !note.contains("shape") || !note["shape"].is_array() ||
      note["shape"].size() > 32 || !std::ranges::all_of(note["shape"], [](const auto& length) {
        return length.is_number_unsigned() && length > 0;
      }))
    return std::nullopt;
  const auto text_of = [&](const char* name) {
    return note.contains(name) && note[name].is_string() ? note[name].get<std::string>() : "";
  };
  Series series{note["shape"], lower_case(text_of("axes")), text_of("name"),
                note.value("truncated", nlohmann::json()) == true};
  if (series.letters.size() != series.shape.size()) series.letters.assign(series.shape.size(), '?');
  return series;
}

/// tifffile never cuts an axis in two, so a note that ends otherwise than the page is of some other array.
bool ends_in_page(StoredIndex shape, const PageFormat& page, bool planar) {
  StoredIndex of_page{static_cast<std::uint64_t>(page.height), static_cast<std::uint64_t>(page.width)};
  of_page.insert(planar ? of_page.begin() : of_page.end(), page.samples);
  std::erase(shape, 1);
  std::erase(of_page, 1);
  return shape.size() >= of_page.size() && std::equal(of_page.rbegin(), of_page.rend(), shape.rbegin());
}

/// A description of the writer's own comes before the note.
std::optional<Series> series_here(const TiffFile& file) {
  for (const std::string& text : TiffTags(file.path(), file.present_page()).texts(kDescriptionTag)) {
    auto series = note_in(text);
    if (!series) continue;
    series->page = file.format();
    if (ends_in_page(series->shape, series->page, file.planar()))
      series->planes = bytes_in(series->shape, 1) / samples_in(series->page);
    return series;
  }
  return std::nullopt;
}

std::optional<Series> series_at(TiffFile& file, std::uint64_t index) {
  file.go_to(file.pages()[index]);
  auto series = series_here(file);
  if (series) series->first_page = index;
  return series;
}

/// Empty unless the notes account for all pages.
std::vector<Series> all_series(TiffFile& file) {
  std::vector<Series> all;
  std::uint64_t next = 0;
  while (next < file.pages().size()) {
    const auto series = series_at(file, next);
    if (!series || series->planes == 0) return {};
    next += all.emplace_back(*series).pages();
  }
  return next == file.pages().size() ? all : std::vector<Series>();
}

/// The samples of some pages, one after the other.
class PageBytes final : public ByteStream {
 public:
  PageBytes(const std::string& path, Series series, Files& files)
      : file_(path),
        series_(std::move(series)),
        files_(files),
        page_bytes_(samples_in(series_.page) * series_.page.stored.width()) {
    if (page_bytes_ > 64 * kMiB)
      throw Error(ErrorCode::over_limit, "a page that is no plane of its array is past the limit of 64 MiB");
  }

  std::uint64_t size() const override { return series_.planes * page_bytes_; }

  void read(std::uint64_t offset, Bytes out) override {
    while (!out.empty()) {
      if (std::exchange(index_, UINT64_MAX) != offset / page_bytes_) decode(offset / page_bytes_);
      index_ = offset / page_bytes_;
      const std::size_t bytes = std::min<std::size_t>(page_bytes_ - offset % page_bytes_, out.size());
      std::copy_n(&page_[offset % page_bytes_], bytes, out.begin());
      offset += bytes;
      out = out.subspan(bytes);
    }
  }

 private:
  void decode(std::uint64_t index) {
    const PageFormat& format = series_.page;
    file_.go_to(file_.pages().at(series_.first_page + index));
    if (file_.format() != format) {
      throw Error(ErrorCode::unreadable,
                  fmt::format("page {} is {}, but the first is {}", series_.first_page + index + 1,
                              to_string(file_.format()), to_string(format)));
    }
    const VoxelBox plane{{}, {1, format.height, format.width}};
    const std::size_t plane_bytes = page_bytes_ / format.samples;
    planes_.resize(page_bytes_);
    page_.resize(page_bytes_);
    const std::size_t width = format.stored.width();
    for (std::uint16_t sample = 0; sample < format.samples; ++sample)
      file_.read(sample, plane, {&planes_[sample * plane_bytes], plane, width}, files_);
    if (format.samples == 1 || file_.planar()) return page_.swap(planes_);
    const VoxelBox pixels{{}, {1, plane.count(), format.samples}};
    gather_voxels(planes_.data(),
                  {0, static_cast<std::int64_t>(width), static_cast<std::int64_t>(plane_bytes)},
                  {page_.data(), pixels, width}, pixels);
  }

  TiffFile file_;
  Series series_;
  Files& files_;
  std::uint64_t page_bytes_;
  std::uint64_t index_ = UINT64_MAX;
  std::vector<std::byte> planes_;
  std::vector<std::byte> page_;
};

AxisMeaning meaning_of(char letter, const TiffStack& sizes) {
  if (letter == 'y' || letter == 'x') return sizes.in_page[letter == 'x' ? 1 : 0];
  return {letter == '?' ? "" : std::string(1, letter == 's' ? 'c' : letter)};
}

/// Takes the axes that make a page off the end of the series, and gives the rest to the stack. False if a
/// page's rows and columns are not two axes of space.
bool arrange(TiffStack& stack, Series series, bool planar) {
  const PageFormat& page = series.page;
  const auto take = [&](std::int64_t length) {
    while (length > 1 && !series.shape.empty() && series.shape.back() == 1) series.shape.pop_back();
    if (series.shape.empty() || std::cmp_not_equal(series.shape.back(), length)) return '\0';
    series.shape.pop_back();
    return series.letters[series.shape.size()];
  };
  const char interleaved = page.samples > 1 && !planar ? take(page.samples) : '?';
  const char columns = take(page.width);
  const char rows = take(page.height);
  const char sample = page.samples > 1 && planar ? take(page.samples) : interleaved;
  const auto is_one_of = [](char letter, std::string_view letters) {
    return letters.find(letter) != std::string_view::npos;
  };
  if (!is_one_of(interleaved, "?sc") || !is_one_of(columns, "?zyx") || !is_one_of(rows, "?zyx") ||
      sample == '\0')
    return false;
  const TiffStack sizes = stack;
  if (rows != '?' && columns != '?') stack.in_page = {meaning_of(rows, sizes), meaning_of(columns, sizes)};
  if (sample != '?') stack.samples = meaning_of(sample, sizes);
  // A lone page is a stack of one slice, unless the samples are the slices.
  if (series.shape.empty() && stack.samples.name == "c") return true;
  stack.shape = series.shape;
  stack.axes.clear();
  for (std::size_t i = 0; i < series.shape.size(); ++i)
    stack.axes.push_back(meaning_of(series.letters[i], sizes));
  return true;
}

Source open_series(const Opening& opening, TiffFile& file, const Series& series) {
  file.go_to(file.pages()[series.first_page]);
  TiffStack stack = stack_like(file, series.planes, series.first_page);
  const std::string asked = lower_case(opening.spec.axes);
  // Axes that end in yx are the stack's, unless the array is known to be stored otherwise.
  if ((asked.empty() || asked.ends_with("yx")) && arrange(stack, series, file.planar()))
    return series.pages() == series.planes ? open_tiff_stack(opening, std::move(stack))
                                           : open_tiff_run(opening, stack, file);

  RawLayout layout{series.shape, series.page.stored, {}, {{file.path()}}};
  for (const char letter : series.letters) layout.axes.push_back(meaning_of(letter, stack));
  if (const auto offset = file.raw_offset(); series.is_run && offset) {
    layout.parts[0].offset = static_cast<std::int64_t>(*offset);
    layout.stored.big_endian = file.big_endian();
  } else if (series.pages() == series.planes) {
    layout.decode = [path = file.path(), series, &files = opening.files] {
      return std::make_unique<PageBytes>(path, series, files);
    };
    layout.codec = file.codec();
  } else {
    throw Error(ErrorCode::unreadable,
                fmt::format("its description gives {} planes, but it has 1 page", series.planes));
  }
  return open_raw(opening, "TIFF", std::move(layout));
}

/// Series that were written one slice at a time make one array. So do any that are alike, if the caller names
/// one more axis than they have.
std::optional<Series> joined(const std::vector<Series>& all, const VolumeSpec& spec) {
  Series whole = all[0];
  if (!std::ranges::all_of(all, [&](const Series& each) { return each.is_like(whole); })) return std::nullopt;
  if (const std::size_t z = whole.letters.find('z'); z != std::string::npos && whole.shape[z] == 1)
    whole.letters[z] = '?';
  const bool are_slices = whole.letters.find('z') == std::string::npos &&
                          (whole.planes == 1 || whole.letters.find_first_not_of("cyxs") == std::string::npos);
  if (!are_slices && spec.axes.size() <= whole.shape.size()) return std::nullopt;
  whole.shape.insert(whole.shape.begin(), all.size());
  whole.letters.insert(0, are_slices ? "z" : "?");
  whole.planes *= all.size();
  return whole;
}

}  // namespace

std::uint64_t noted_planes(const TiffFile& file) {
  const auto series = series_here(file);
  return series ? series->planes : 0;
}

std::optional<Source> open_noted_tiff(const Opening& opening, TiffFile& file) {
  const std::optional<Series> first = series_at(file, 0);
  if (!first) return std::nullopt;
  const std::vector<Series> all = all_series(file);
  const bool as_slices = opening.spec.array.empty() && wants_pages_as_slices(opening.spec, file);
  if (all.empty()) {
    // Another program has changed the pages, or added to them, and kept the note.
    if (as_slices || (first->planes <= 1 && !first->has_other_axes())) return std::nullopt;
    throw doubt_about_pages(ErrorCode::unreadable,
                            fmt::format("its description gives an array of {}, but it has {} {} of {}",
                                        stored_shape_text(first->shape), file.pages().size(),
                                        file.pages().size() == 1 ? "page" : "pages", to_string(first->page)),
                            file);
  }
  if (all.size() == 1) {
    refuse_array_name(opening.spec);
    return open_series(opening, file, all[0]);
  }
  if (opening.spec.array.empty()) {
    if (const auto whole = joined(all, opening.spec)) return open_series(opening, file, *whole);
    const auto is_slice = [&](const Series& each) {
      return each.planes == 1 && each.page == first->page && !each.has_other_axes();
    };
    if (as_slices || std::ranges::all_of(all, is_slice)) return std::nullopt;
  }
  std::vector<std::string> names;
  std::set<std::string> taken;
  for (const Series& series : all) {
    const bool usable = series.name.size() < 400 &&
                        series.name.find_first_not_of("0123456789") != std::string::npos &&
                        taken.insert(series.name).second;
    names.push_back(usable ? series.name : std::to_string(names.size()));
  }
  opening.found(names);
  if (opening.spec.array.empty() && std::ranges::all_of(all, [&](const Series& each) {
        return each.page == first->page && !each.is_run && !each.has_other_axes();
      })) {
    throw doubt_about_pages(
        ErrorCode::ambiguous,
        fmt::format("it has {} arrays, so choose one with --array: {}", names.size(),
                    fmt::join(std::span(names).first(std::min<std::size_t>(names.size(), 20)), ", ")),
        file);
  }
  const std::size_t chosen = choose_array(names, opening.spec.array);
  VolumeSpec spec = opening.spec;
  spec.array.clear();
  Source source = open_series({spec, opening.files, opening.scratch}, file, all[chosen]);
  source.info.spec.array = names[chosen];
  source.info.arrays = names;
  return source;
}

}  // namespace brickcache
