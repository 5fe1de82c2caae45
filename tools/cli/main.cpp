#include <fmt/format.h>

#include <csignal>

#include "tools/bench/command.h"
#include "tools/cli/commands.h"
#include "tools/cli/selection.h"
#include "tools/common/terminal_text.h"
#include "tools/render/command.h"
#include "tools/render/look_options.h"
#include "tools/soak/command.h"
#include "util/command_line.h"
#include "util/text.h"

namespace brickcache {
namespace {

/// The command line. Only one subcommand runs, so they share their variables.
class CommandLine {
 public:
  CommandLine() {
    app_.require_subcommand(0, 1);
    add_socket(app_);

    CLI::App& info = add_volume_command("info", "Describe a volume", [this] { run_info(volume_, json_); });
    add_json(info);

    CLI::App& read = add_volume_command("read", "Write voxels to a .npy or TIFF file",
                                        [this] { run_read(volume_, region_, output_); });
    add_region(read);
    add_output(read, {".npy", ".tif", ".tiff"});

    CLI::App& brick = add_volume_command("brick", "Write one slot, ghost layer included, to a .npy file",
                                         [this] { run_brick(volume_, at_, output_); });
    add_triple(brick, "--at", at_, "Which brick, counted in bricks")->required();
    add_output(brick, {".npy"});

    CLI::App& preload = add_volume_command(
        "preload", "Load volumes into the cache, where they stay evictable", [this] { preload_all(); }, true);
    add_region(preload);
    preload.add_option("--to", tier_, "How far to take it (default: gpu)")
        ->check(CLI::IsMember({"gpu", "host"}));
    preload.add_flag("--decoded", preload_.decoded,
                     "With --to host: decode it too, so that single bricks come sooner");
    preload
        .add_flag("--levels", preload_.levels, "Derive all coarser levels instead, in one pass over the file")
        ->excludes("--region", "--to", "--level", "--decoded");

    add_render();

    CLI::App& stats = add_command("stats", "Show the daemon's figures",
                                  [this] { run_stats(volume_.socket, json_, watch_); });
    add_socket(stats);
    add_json(stats);
    stats.add_flag("--watch", watch_, "Show them again every second");

    CLI::App& generate =
        add_command("generate", "Write a demo volume as HDF5", [this] { run_generate(shape_, output_); });
    add_triple(generate, "--shape", shape_, "In voxels (default: 640,640,640)");
    add_output(generate, {".h5", ".hdf5", ".hdf"});

    add_evict();
    CLI::App& stop = add_command("stop", "End the daemon, whichever release it is of",
                                 [this] { run_stop(volume_.socket, force_); });
    stop.add_flag("--force", force_, "Even if other programs are using it");
    add_socket(stop);
    add_bench();
    add_soak();
  }

  int run(int argc, char** argv) {
    if (const auto status = parse_command_line(app_, argc, argv)) return *status;
    if (!chosen_) {
      fmt::print(stderr, "{}", app_.help());
      return kExitWrongCall;
    }
    chosen_();
    if (std::fflush(stdout) != 0) throw_errno("cannot write to standard output");
    return 0;
  }

 private:
  CLI::App& add_command(const std::string& name, const std::string& help,
                        const std::function<void()>& action) {
    return *app_.add_subcommand(name, help)->callback([this, action] { chosen_ = action; });
  }

  CLI::App& add_volume_command(const std::string& name, const std::string& help,
                               const std::function<void()>& action, bool takes_ranges = false) {
    CLI::App& command = add_command(name, help, action);
    (name == "preload" ? command.add_option("path", preload_.paths, "Files, folders or URLs")
                       : command.add_option("path", volume_.spec.path, "A file, a folder or a URL"))
        ->required();
    command.add_option("--array", volume_.spec.array, "Which array, if the file has several")
        ->type_name("NAME");
    command
        .add_option("--axes", volume_.spec.axes,
                    "The stored axes, slowest first, if there are more than three")
        ->type_name("tczyx");
    if (takes_ranges) {
      command.add_option("--time", selection_.times, "Which time points, as 3, 0:4, 0,2 or all (default: 0)")
          ->type_name("RANGE");
      command.add_option("--channel", selection_.channels, "Which channels, likewise (default: 0)")
          ->type_name("RANGE");
    } else {
      add_index(command, "--time", volume_.spec.time, "Which time point (default: 0)");
      add_index(command, "--channel", volume_.spec.channel, "Which channel (default: 0)");
    }
    add_parsed(command, "--shape", "Z,Y,X", "For bare voxels: the stored shape, slowest axis first",
               [this](const std::string& text) {
                 for (const std::string_view length : split_at(text, ','))
                   volume_.spec.shape.push_back(parse_count(length));
               });
    command
        .add_option("--dtype", volume_.spec.dtype,
                    "For bare voxels: uint16, float32 and so on, or '>u2' if big-endian")
        ->type_name("TYPE");
    add_parsed(command, "--offset", "BYTES",
               "For bare voxels: where they start, if they are not all of the file",
               [this](const std::string& text) { volume_.spec.offset = parse_count(text); });
    command.add_flag("--close-gaps", volume_.spec.close_gaps,
                     "For a folder: take the slices in their order, whatever their numbers");
    add_index(command, "--level", volume_.level, "Which resolution (default: 0, the finest)");
    command.add_flag("--labels", volume_.spec.labels,
                     "The voxels are labels: coarser levels take the most frequent, not the mean");
    add_socket(command);
    return command;
  }

  void preload_all() {
    volume_.idle_exit = std::chrono::hours(1);
    preload_.selection = selection_;
    preload_.region = region_;
    preload_.target = tier_ == "gpu" ? Target::gpu : Target::host;
    run_preload(volume_, preload_);
  }

  void add_render() {
    CLI::App& render = add_volume_command(
        "render", "Draw a volume to a PNG file",
        [this] {
          render_.output = output_;
          render_.json = json_;
          if (app_.get_subcommand("render")->count("--level") > 0) render_.look.level = volume_.level;
          run_render(selection_.calls(volume_), render_);
        },
        true);
    render.get_option("--level")->description(
        "Draw this resolution throughout (default: by each pixel's footprint)");
    add_output(render, {".png"});
    add_json(render);
    add_look_options(render, render_.look);
    render.add_option("--orbit", render_.orbit, "Draw this many pictures around it, as OUT-000.png and on")
        ->check(CLI::Range(1, 720));
  }

  void add_bench() {
    CLI::App& bench = add_command("bench", "Measure each path of a brick, against private daemons",
                                  [this] { run_bench(bench_); });
    bench.add_flag("--json", bench_.json, "Print JSON, with every round's figures");
    bench.add_option("--device", bench_.device, "As for brickcached (default: auto)")
        ->type_name("auto|host|cuda[:N]");
    add_size(bench, "--size", bench_.volume_bytes,
             "Scales the generated volumes (default: 4G, or 1G without a GPU)");
    bench.add_option("--only", bench_.only, "The parts to run (default: all)")
        ->delimiter(',')
        ->check(CLI::IsMember({"upload", "cold", "chunks", "disk", "cores", "sweep", "latency", "render",
                               "flight", "python", "training", "in_core", "everyday"}));
    bench
        .add_option("--python", bench_.python,
                    "The Python that has the peers, or '' to leave them out (default: python3)")
        ->type_name("PROGRAM");
    bench.add_option("--rounds", bench_.rounds, "Timed rounds (default: 5)")->check(CLI::Range(1, 1000));
    bench.add_option("--dir", bench_.folder, "Where to put the volume meanwhile (default: $TMPDIR)")
        ->check(CLI::ExistingDirectory);
  }

  void add_evict() {
    CLI::App& evict =
        add_command("evict", "Drop a file's bricks from the cache, but for those that are leased", [this] {
          if (volume_.spec.path.empty() && !all_)
            throw Error(ErrorCode::bad_request, "name a file or a folder to evict, or give --all");
          run_evict(volume_.socket, volume_.spec.path, gpu_only_);
        });
    CLI::Option* path =
        evict.add_option("path", volume_.spec.path, "A file or a URL, or a folder for all files below it");
    evict.add_flag("--all", all_, "Every file")->excludes(path);
    evict.add_flag("--gpu-only", gpu_only_, "Keep what is in host memory");
    add_socket(evict);
  }

  void add_soak() {
    CLI::App& soak = add_command(
        "soak", "Run many checking clients against a small private daemon, and kill one every second",
        [this] {
          soak_client_ ? run_soak_client(volume_.socket, soak_.folder, *soak_client_) : run_soak(soak_);
        });
    soak.add_option("--device", soak_.device, "As for brickcached (default: auto)")
        ->type_name("auto|host|cuda[:N]");
    soak.add_option("--seconds", soak_.seconds, "How long, after a tenth as long to warm up (default: 600)")
        ->check(CLI::Range(1, 1'000'000));
    soak.add_option("--clients", soak_.clients, "How many (default: 64)")->check(CLI::Range(1, 128));
    soak.add_option("--dir", soak_.folder, "Where to put 200 MiB of volumes meanwhile (default: $TMPDIR)")
        ->check(CLI::ExistingDirectory);
    // It starts its clients with these.
    CLI::Option* client = soak.add_option("--as-client", soak_client_)->check(CLI::Range(0, 127))->group("");
    soak.add_option("--socket", volume_.socket)->needs(client)->group("");
  }

  void add_socket(CLI::App& command) {
    command
        .add_option("--socket", volume_.socket,
                    "The daemon's socket (default: $BRICKCACHE_SOCKET, else the user's)")
        ->type_name("PATH");
  }

  void add_json(CLI::App& command) { command.add_flag("--json", json_, "Print JSON"); }

  /// A file under another format's ending would be taken for that.
  void add_output(CLI::App& command, const std::vector<std::string>& endings) {
    add_parsed(command, "-o,--output", "OUT" + endings[0], "The file to write",
               [this, endings](const std::string& path) {
                 const std::string ending = lower_case(std::filesystem::path(path).extension().string());
                 if (!ending.empty() && std::ranges::count(endings, ending) == 0) {
                   throw Error(ErrorCode::bad_request,
                               fmt::format("it writes {0} files, not {1}: end the name in {0}",
                                           fmt::format("{}", fmt::join(endings, " or ")), ending));
                 }
                 output_ = path;
               })
        ->required();
  }

  void add_region(CLI::App& command) {
    add_parsed(command, "--region", "Z0:Z1,Y0:Y1,X0:X1",
               "In voxels, ends not included; 5,:,: is one plane (default: all)",
               [this](const std::string& text) { region_ = Region(text); });
  }

  // CLI11 would read "010" as octal, and wrap "-1" round.
  template <class Index>
  static void add_index(CLI::App& command, const std::string& name, Index& index, const std::string& help) {
    add_parsed(command, name, "N", help, [&index](const std::string& text) {
      const std::int64_t value = parse_count(text);
      if (!std::in_range<Index>(value)) throw Error(ErrorCode::bad_request, text + " is too large");
      index = static_cast<Index>(value);
    });
  }

  template <class Unit>
  static CLI::Option* add_triple(CLI::App& command, const std::string& name, Coord<Unit>& coord,
                                 const std::string& help) {
    return add_parsed(command, name, "Z,Y,X", help, [&coord](const std::string& text) {
      const auto [z, y, x] = parse_triple(text);
      coord = {z, y, x};
    });
  }

  CLI::App app_{"Reads, preloads and watches volumes through the brickcached daemon.", "brickcache"};
  std::function<void()> chosen_;
  VolumeCall volume_;
  Selection selection_;
  Region region_;
  BrickCoord at_;
  VoxelCoord shape_ = VoxelCoord::all(640);
  std::string output_;
  std::string tier_ = "gpu";
  PreloadCall preload_;
  BenchCall bench_;
  SoakCall soak_;
  std::optional<std::size_t> soak_client_;
  RenderCall render_;
  bool all_ = false;
  bool gpu_only_ = false;
  bool force_ = false;
  bool json_ = false;
  bool watch_ = false;
};

int fail(const std::exception& error, int status) {
  std::fputs(("brickcache: " + terminal_text(error.what()) + "\n").c_str(), stderr);
  return status;
}

}  // namespace
}  // namespace brickcache

int main(int argc, char** argv) {
  using namespace brickcache;
  try {
    // A file-size limit then fails the write, and the partial output is removed.
    std::signal(SIGXFSZ, SIG_IGN);
    return CommandLine().run(argc, argv);
  } catch (const Error& error) {
    const bool wrong_call = error.code() == ErrorCode::bad_request || error.code() == ErrorCode::ambiguous;
    return fail(error, wrong_call ? kExitWrongCall : kExitFailure);
  } catch (const std::exception& error) {
    return fail(error, kExitFailure);
  }
}
