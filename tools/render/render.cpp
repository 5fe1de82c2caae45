// `render`: pictures of a volume, by way of the public view and nothing else.
#include <fmt/format.h>

#include <algorithm>
#include <list>
#include <nlohmann/json.hpp>
#include <numeric>

#include <thread>

#include "tools/commands.h"
#include "tools/deriving.h"
#include "tools/interrupt.h"
#include "tools/render/framing.h"
#include "tools/render/png_file.h"
#include "tools/stopwatch.h"
#include "tools/terminal_text.h"

namespace brickcache {
namespace {

constexpr double kPreviewAfterSeconds = 1;
constexpr double kCrowdedSeconds = 30;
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
  Renderer(const OpenLevel& open, const RenderCall& call, const Stopwatch& clock)
      : open_(open),
        call_(call),
        clock_(clock),
        canvas_(make_canvas(open.client.daemon().device)),
        view_(open.volume) {}

  /// Draws until a frame is complete.
  Pixels picture(const Scene& scene) {
    view_.set_visible(visible_in(scene));
    scene_ = scene;
    const Stopwatch begun;
    DerivingProgress progress(open_.volume);
    for (;;) {
      throw_if_interrupted();
      const Stopwatch frame;
      const SampleCounts samples = canvas_->draw(view_, open_.volume.info().type, scene);
      const double seconds = frame.seconds();
      const ViewStatus status = view_.status();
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
           !view_.wait_for_bricks(kInterruptLatency) && waiting.seconds() < 3 * seconds;) {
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
    const std::array window{scene_.window_lo, scene_.window_lo + 1 / scene_.window_scale};
    if (call_.json) {
      const nlohmann::ordered_json json{{"pictures", frame_seconds_.size()},
                                        {"seconds_to_first_picture", first},
                                        {"seconds_to_complete_picture", complete_picture_seconds_},
                                        {"frame_milliseconds", {{"median", median}, {"slowest", slowest}}},
                                        {"samples_per_second", static_cast<double>(samples_) / total},
                                        {"coarsening", coarsening_},
                                        {"window", window},
                                        {"iso", scene_.iso}};
      fmt::print("{}\n", json.dump());
      return;
    }
    fmt::print(
        "Wrote {}.\nFirst picture after {:.2f} s, complete after {:.2f} s. A complete frame took {:.1f} "
        "ms{}.\n",
        terminal_text(written), first, complete_picture_seconds_, median,
        frame_seconds_.size() > 1 ? fmt::format(" (median), {:.1f} ms at most", slowest) : "");
    if (scene_.mode == RenderMode::isosurface) {
      fmt::print("It was drawn with --iso {:g}.\n", scene_.iso);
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

  const OpenLevel& open_;
  const RenderCall& call_;
  const Stopwatch& clock_;
  std::unique_ptr<Canvas> canvas_;
  View view_;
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

void run_render(const VolumeCall& volume, const RenderCall& call) {
  const Stopwatch clock;
  const OpenLevel open(volume);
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
    return call.orbit > 0 ? with_suffix(call.output, fmt::format("-{:03}", i)) : call.output;
  };
  const int pictures = std::max(call.orbit, 1);
  std::list<OutputFile> files;
  for (int i = 0; i < pictures; ++i) {
    open.refuse_to_replace_source(name_of(i));
    files.emplace_back(name_of(i), 0);
  }

  const Framing framing = choose_framing(open);
  Renderer renderer(open, call, clock);
  int drawn = 0;
  for (OutputFile& file : files) {
    const float orbit = 360 * static_cast<float>(drawn++) / static_cast<float>(pictures);
    const Scene scene = make_scene(call.look, framing.contrast, info, framing.subject, orbit);
    write_png(file, renderer.picture(scene), scene.width, scene.height);
  }
  for (OutputFile& file : files) file.commit();
  renderer.report(pictures > 1 ? name_of(0) + " to " + name_of(pictures - 1) : name_of(0));
}

}  // namespace brickcache
