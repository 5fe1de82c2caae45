// Microscopes' own layouts: those that are read, and the signs of those that are not.
#include <fmt/format.h>

#include <map>

#include "cache/source/chunked.h"
#include "cache/source/header_text.h"
#include "cache/source/raw/raw_array.h"
#include "cache/source/tiff/layouts.h"
#include "proto/byte_size.h"
#include "util/text.h"

namespace brickcache {
namespace {

constexpr std::uint16_t kSoftwareTag = 305;
constexpr std::uint16_t kLsmTag = 34412;

/// ScanImage's lines of `name = value`, with values as MATLAB writes them.
class ScanImageFields {
 public:
  explicit ScanImageFields(const std::string& text) {
    for (const std::string& line : words_of(text, std::string_view("\r\n\0", 3))) {
      const std::size_t equals = line.find('=');
      if (equals != std::string::npos)
        fields_[std::string(trimmed(line.substr(0, equals)))] = trimmed(line.substr(equals + 1));
    }
  }

  std::string text(const std::string& name) const { return fields_.contains(name) ? fields_.at(name) : ""; }
  bool is_on(const std::string& name) const { return text(name) == "true" || text(name) == "1"; }

  /// `otherwise` also for one that is empty or endless.
  std::uint64_t count(const std::string& name, std::uint64_t otherwise) const {
    const std::string value = lower_case(text(name));
    if (value.empty() || value == "[]" || value == "inf" || value == "nan") return otherwise;
    return static_cast<std::uint64_t>(std::clamp<std::int64_t>(integer_in(value, name), 0, INT32_MAX));
  }

 private:
  std::map<std::string, std::string> fields_;
};

/// In the order of its pages: channels fastest, then the frames of a slice, the slices, and last the frames
/// during which the focus flies back.
struct ScanImageVolume {
  explicit ScanImageVolume(const ScanImageFields& fields)
      : channels(words_of(fields.text("SI.hChannels.channelSave"), "[];, ").size()),
        averaged(std::max<std::uint64_t>(fields.count("SI.hScan2D.logAverageFactor", 1), 1)) {
    const std::string stack = "SI.hStackManager.";
    if (!fields.text(stack + "enable").empty() && !fields.is_on(stack + "enable")) return;
    slices = std::max<std::uint64_t>(
        fields.count(stack + "actualNumSlices", fields.count(stack + "numSlices", 1)), 1);
    if (slices == 1) return;
    const bool fast = fields.is_on("SI.hFastZ.enable");
    // Before there was a stackMode, a fast stack had one frame for each slice.
    if (!fast || !fields.text(stack + "stackMode").empty())
      frames = std::max<std::uint64_t>(fields.count(stack + "framesPerSlice", 1) / averaged, 1);
    const std::uint64_t without = fields.count(stack + "numFramesPerVolume", 0);
    const std::uint64_t with = fields.count(stack + "numFramesPerVolumeWithFlyback", 0);
    flyback = without > 0 && with >= without ? with - without
              : fast && fields.is_on("SI.hFastZ.discardFlybackFrames")
                  ? fields.count("SI.hFastZ.numDiscardFlybackFrames", 0)
                  : 0;
  }

  std::uint64_t all_frames() const { return slices * frames + flyback; }

  std::uint64_t channels;
  std::uint64_t averaged;
  std::uint64_t frames = 1;
  std::uint64_t slices = 1;
  std::uint64_t flyback = 0;
};

}  // namespace

std::optional<TiffStack> scanimage_stack(TiffFile& file, const TiffTags& tags) {
  const std::string software = tags.text(kSoftwareTag);
  if (!software.starts_with("SI.")) return std::nullopt;
  const ScanImageFields fields(software + "\n" + file.description());
  ScanImageVolume volume(fields);
  const auto doubt = [&](const std::string& what) {
    return doubt_about_pages(ErrorCode::unsupported, "it is from ScanImage, and " + what, file);
  };
  if (volume.channels == 0 || file.pages().size() < volume.channels)
    throw doubt("does not say which channels it has");
  if ((std::max<std::uint64_t>(fields.count("frameNumbers", 1), 1) - 1) / volume.averaged %
          volume.all_frames() !=
      0)
    throw doubt("goes on from another file in the middle of a volume");
  if (volume.flyback > 0 && volume.averaged > 1) throw doubt("averages frames across its flyback");
  // A recording that was stopped ends with its last whole volume or, if it has none, its last whole slice.
  const std::uint64_t frames = file.pages().size() / volume.channels;
  const std::uint64_t volumes = std::max<std::uint64_t>((frames + volume.flyback) / volume.all_frames(), 1);
  volume.slices = std::min(volume.slices, frames / volume.frames);
  if (volume.slices == 0) throw doubt("ends before its first slice does");

  TiffStack stack = stack_like(file, 1);
  const std::string step = fields.text("SI.hStackManager.actualStackZStepSize");
  stack.format = "ScanImage TIFF";
  stack.shape = {volumes * volume.frames, volume.slices, volume.channels};
  stack.axes = {{"t"},
                {"z", step.empty() ? NAN : std::abs(std::strtod(step.c_str(), nullptr)), 0, "micrometer"},
                {"c"}};
  stack.plane = [volume, path = file.path()](std::uint64_t place) {
    const std::uint64_t slice = place / volume.channels % volume.slices;
    const std::uint64_t time = place / volume.channels / volume.slices;
    const std::uint64_t frame =
        time / volume.frames * volume.all_frames() + slice * volume.frames + time % volume.frames;
    return TiffPlane{path, frame * volume.channels + place % volume.channels};
  };
  return stack;
}

std::optional<TiffStack> lsm_stack(TiffFile& file, const TiffTags& tags) {
  const std::string info = tags.text(kLsmTag);
  if (info.empty()) return std::nullopt;
  const auto length = [&](std::size_t at) {
    return std::max(header_field<std::uint32_t>(info, at, false), 1U);
  };
  // Scans of type 0, 3 and 6 are of planes in x and y. Past 4 GiB, its offsets wrap round.
  const bool of_planes = info.size() >= 90 && header_field<std::uint16_t>(info, 88, false) % 3 == 0 &&
                         header_field<std::uint16_t>(info, 88, false) <= 6;
  if (!of_planes || std::uint64_t{length(16)} * length(24) != file.pages().size() ||
      open_bytes(file.path())->size() > 4 * kGiB) {
    throw doubt_about_pages(ErrorCode::unsupported,
                            "a Zeiss LSM file of lines, tiles, positions or over 4 GiB is not supported",
                            file);
  }
  const auto axis = [&](const char* name, std::size_t at) {
    return AxisMeaning{name, header_field<double>(info, at, false) * 1e6, 0, "micrometer"};
  };
  TiffStack stack = stack_like(file, 1);
  stack.format = "Zeiss LSM";
  stack.shape = {length(24), length(16)};
  stack.axes = {{"t"}, axis("z", 56)};
  stack.in_page = {axis("y", 48), axis("x", 40)};
  return stack;
}

void refuse_vendor_layouts(TiffFile& file, const TiffTags& tags) {
  constexpr std::uint16_t kMetaMorphPlanes = 33629;
  constexpr std::uint16_t kFluoView = 34362;
  constexpr std::uint16_t kMicroManager = 51123;
  constexpr std::uint16_t kHamamatsu = 65420;
  if (tags.count(kMetaMorphPlanes) > 1 && file.pages().size() == 1)
    throw Error(ErrorCode::unsupported,
                "it is a MetaMorph STK stack, which is not supported: bfconvert converts it");
  if (file.pages().size() == 1) return;
  const std::string description = file.description();
  const std::string software = tags.text(kSoftwareTag);
  const std::initializer_list<std::pair<bool, const char*>> signs{
      {description.starts_with("state.") || description.find("scanimage.SI") != std::string::npos,
       "ScanImage 5 or older"},
      {tags.count(kFluoView) > 0, "Olympus FluoView"},
      {tags.count(kMicroManager) > 0, "Micro-Manager, without OME-XML"},
      {description.starts_with("SCIFIO="), "SCIFIO"},
      {software.starts_with("PerkinElmer-QPI"), "PerkinElmer's QPTIFF"},
      {description.starts_with("Aperio") || trimmed(description).ends_with("</scn>") ||
           software.starts_with("Philips DP") || tags.count(kHamamatsu) > 0,
       "a slide scanner"}};
  for (const auto& [found, program] : signs) {
    if (found) {
      throw doubt_about_pages(ErrorCode::unsupported,
                              fmt::format("it is from {}, whose order of pages is not supported", program),
                              file);
    }
  }
}

}  // namespace brickcache
