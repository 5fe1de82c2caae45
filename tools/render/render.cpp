// `render`: pictures of a volume, by way of the public view and nothing else.
#include <fmt/format.h>

#include <algorithm>
#include <list>
#include <nlohmann/json.hpp>
#include <numeric>

#include <thread>

#include "tools/common/deriving.h"
#include "tools/common/interrupt.h"
#include "tools/common/stopwatch.h"
#include "tools/common/terminal_text.h"
#include "tools/render/blending.h"
#include "tools/render/command.h"
#include "tools/render/framing.h"
#include "tools/render/png_file.h"
#include "util/handle.h"

namespace brickcache {
namespace {

constexpr double kPreviewAfterSeconds = 1;
constexpr double kCrowdedSeconds = 30;
constexpr std::size_t kMaxPictures = 720;  // Each is an open file until all are done.
constexpr std::uint32_t kBlack = 0xff000000;

/// "out.png" with "-007" becomes "out-007.png".
std::string with_suffix(const std::string& path, const std::string& suffix) {
  const std::filesystem::path name(path);
  return std::filesystem::path(name).replace_filename(name.stem().string() + suffix +
                                                      name.extension().string());
}

/// Nothing but the background and, at most, the volume's black box.
bool is_blank(const Pixels& pixels) {
  const auto lit = std::ranges::find_if(pixels, [](std::uint32_t pixel) { return pixel != kBlack; });
  return std::ranges::all_of(pixels, [&](std::uint32_t pixel) { return pixel == kBlack || pixel == *lit; });
}

class Renderer {
 public:
  Renderer(const DeviceInfo& device, const RenderCall& call, const Stopwatch& clock)
      : call_(call), clock_(clock), canvas_(make_canvas(device)) {}

  /// Draws until a frame is complete.
  Pixels picture(const Volume& volume, const Scene& scene) {
    if (!last_view_ || volume.info().spec != info_.spec) {
      last_view_.reset();
      last_view_ = std::make_unique<View>(volume);
      info_ = volume.info();
    }
    View& view = *last_view_;
    view.set_visible(visible_in(scene));
    scene_ = scene;
    const Stopwatch begun;
    DerivingProgress progress(volume);
    for (;;) {
      throw_if_interrupted();
      const Stopwatch frame;
      const SampleCounts samples = canvas_->draw(view, volume.info().type, scene);
      const double seconds = frame.seconds();
      const ViewStatus status = view.status();
      // Other clients may be about to finish.
      const bool crowded =
          status.error && status.error->code() == ErrorCode::no_room && begun.seconds() < kCrowdedSeconds;
      if (status.error && !crowded) throw Error(*status.error);
      if (crowded) std::this_thread::sleep_for(kInterruptLatency);
      if (!first_picture_seconds_ && (samples.taken > 0 || status.complete))
        first_picture_seconds_ = clock_.seconds();
      if (status.complete) {
        if (frame_seconds_.empty()) complete_picture_seconds_ = clock_.seconds();
        frame_seconds_.push_back(seconds);
        samples_ += samples.taken;
        coarsening_ = std::max(coarsening_, status.coarsening);
        Pixels pixels = canvas_->pixels();
        blank_ = blank_ && is_blank(pixels);
        return pixels;
      }
      if (progress.update() && samples.taken > 0 && clock_.seconds() > next_preview_seconds_)
        show_preview(scene);
      // Where frames are slow, fewer of them leave more of the machine to the readers.
      for (const Stopwatch waiting;
           !view.wait_for_bricks(kInterruptLatency) && waiting.seconds() < 3 * seconds;) {
        throw_if_interrupted();
        progress.update();
      }
    }
  }

  void report(const std::string& written) {
    const double total = std::accumulate(frame_seconds_.begin(), frame_seconds_.end(), 0.0);
    const double median = 1000 * quantile(frame_seconds_, 0.5);
    const double slowest = 1000 * quantile(frame_seconds_, 1);
    const double first = first_picture_seconds_.value_or(0);
    const std::array window{shown_value(scene_.window_lo, info_),
                            shown_value(scene_.window_lo + 1 / scene_.window_scale, info_)};
    if (call_.json) {
      const nlohmann::ordered_json json{{"pictures", frame_seconds_.size()},
                                        {"seconds_to_first_picture", first},
                                        {"seconds_to_complete_picture", complete_picture_seconds_},
                                        {"frame_milliseconds", {{"median", median}, {"slowest", slowest}}},
                                        {"samples_per_second", static_cast<double>(samples_) / total},
                                        {"coarsening", coarsening_},
                                        {"window", window},
                                        {"iso", shown_value(scene_.iso, info_)}};
      fmt::print("{}\n", json.dump());
      return;
    }
    fmt::print(
        "Wrote {}.\nFirst picture after {:.2f} s, complete after {:.2f} s. A complete frame took {:.1f} "
        "ms{}.\n",
        terminal_text(written), first, complete_picture_seconds_, median,
        frame_seconds_.size() > 1 ? fmt::format(" (median), {:.1f} ms at most", slowest) : "");
    if (scene_.mode == RenderMode::isosurface) {
      fmt::print("It was drawn with --iso {:g}.\n", shown_value(scene_.iso, info_));
    } else if (!scene_.label_colours) {
      fmt::print("It was drawn with --window={:g}.\n", fmt::join(window, ":"));
    }
    if (blank_)
      fmt::print(
          "It shows nothing. Try other values, or --level 0 if the structures are smaller than a pixel.\n");
    if (coarsening_ > 1) {
      fmt::print(
          "Its bricks did not fit the quota, so it is up to {:.1f} times coarser than was asked for. The "
          "daemon's "
          "--gpu-memory and --quota set that.\n",
          coarsening_);
    }
  }

 private:
  void show_preview(const Scene& scene) {
    const std::string path = with_suffix(call_.output, ".provisional");
    if (preview_.get() == nullptr && std::filesystem::exists(path)) return;
    Pixels pixels = canvas_->pixels();
    mark_provisional(pixels, scene.width, scene.height);
    OutputFile file(path, 0);
    write_png(file, pixels, scene.width, scene.height);
    file.commit();
    next_preview_seconds_ = clock_.seconds() + 2 * kPreviewAfterSeconds;
    if (preview_.get() != nullptr) return;
    preview_ = {this, [path](const void* /*renderer*/) { std::remove(path.c_str()); }};
    fmt::print(stderr,
               "\rDeriving coarser levels from the file. Until that is done, {} is a rough preview.\n",
               terminal_text(path));
  }

  const RenderCall& call_;
  const Stopwatch& clock_;
  std::unique_ptr<Canvas> canvas_;
  std::unique_ptr<View> last_view_;
  VolumeInfo info_;
  Handle<const void*> preview_;  // Removes the provisional file.
  double next_preview_seconds_ = kPreviewAfterSeconds;
  std::optional<double> first_picture_seconds_;
  double complete_picture_seconds_ = 0;
  std::vector<double> frame_seconds_;
  unsigned long long samples_ = 0;
  float coarsening_ = 1;
  Scene scene_;
  bool blank_ = true;
};

}  // namespace

void run_render(const std::vector<std::vector<VolumeCall>>& times, const RenderCall& call) {
  const Stopwatch clock;
  if (times.size() > 1 && call.orbit > 0)
    throw Error(ErrorCode::bad_request, "--orbit is for one time point");
  if (times.size() > kMaxPictures)
    throw Error(ErrorCode::over_limit, fmt::format("one command draws {} pictures at most", kMaxPictures));
  const OpenLevel open(times[0][0]);
  const VolumeInfo& info = open.volume.info();
  if (call.look.centre && !info.levels[0].box().contains(*call.look.centre)) {
    throw Error(ErrorCode::bad_request,
                "--center lies outside the volume, which is " + shape_text(info.levels[0].shape));
  }
  const auto mode = call.look.mode;
  if ((call.look.iso && mode.value_or(RenderMode::isosurface) != RenderMode::isosurface) ||
      (!call.look.transfer.empty() &&
       (call.look.iso || mode.value_or(RenderMode::composite) != RenderMode::composite))) {
    throw Error(ErrorCode::bad_request, "--iso is for --mode iso, and --transfer for --mode composite");
  }
  // All are begun now, so that a wrong path fails at once, and none appears unless all do.
  const auto name_of = [&](int i) {
    return call.orbit > 0 || times.size() > 1 ? with_suffix(call.output, fmt::format("-{:03}", i))
                                              : call.output;
  };
  const int pictures = std::max(call.orbit, static_cast<int>(times.size()));
  std::list<OutputFile> files;
  for (int i = 0; i < pictures; ++i) {
    open.refuse_to_replace_source(name_of(i));
    files.emplace_back(name_of(i), 0);
  }

  // The first time point sets each channel's contrast for all, so that a change shows as one.
  const std::size_t channels = times[0].size();
  std::vector<Framing> framings{choose_framing(open)};
  framings.reserve(channels);
  for (std::size_t i = 1; i < channels; ++i) framings.push_back(choose_framing(OpenLevel(times[0][i])));
  const VoxelBox subject = channels * times.size() == 1 ? framings[0].subject : info.levels[0].box();
  Renderer renderer(open.client.daemon().device, call, clock);
  std::size_t drawn = 0;
  for (OutputFile& file : files) {
    const float orbit = call.orbit > 0 ? 360 * static_cast<float>(drawn) / static_cast<float>(pictures) : 0;
    const std::vector<VolumeCall>& calls = times[drawn++ % times.size()];
    Pixels pixels;
    for (std::size_t i = 0; i < channels; ++i) {
      const Volume volume = channels * times.size() == 1 ? open.volume : open.client.open(calls[i].spec);
      Scene scene = make_scene(in_stored_values(call.look, volume.info()), framings[i].contrast,
                               volume.info(), subject, orbit);
      if (channels == 1) {
        pixels = renderer.picture(volume, scene);
      } else {
        draw_in_white(scene);
        blend_channel(pixels, renderer.picture(volume, scene), i);
      }
    }
    write_png(file, pixels, call.look.width, call.look.height);
  }
  for (OutputFile& file : files) file.commit();
  renderer.report(pictures > 1 ? name_of(0) + " to " + name_of(pictures - 1) : name_of(0));
}

}  // namespace brickcache
