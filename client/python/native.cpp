// The extension module behind the Python package. brickcache/_native.pyi has its signatures.
#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <pthread.h>
#include <unistd.h>

#include "client/brickcache.h"
#include "client/device_array.h"
#include "client/interrupt_check.h"
#include "client/launch/launcher.h"
#include "client/resample.h"
#include "proto/byte_size.h"

namespace brickcache {
namespace {

namespace nb = nanobind;

using Triple = std::array<std::int64_t, kAxes>;
using Triples = nb::ndarray<const std::int64_t, nb::shape<-1, kAxes>, nb::c_contig, nb::device::cpu>;
using HostArray = nb::ndarray<nb::c_contig, nb::device::cpu>;

/// Kept here, since a call looks at it for each of its volumes.
pid_t own_process = ::getpid();

/// A forked child never destroys its copy: its threads, its locks and its CUDA context are the parent's.
template <class T>
class OfThisProcess {
 public:
  explicit OfThisProcess(T value) : value_(std::make_unique<T>(std::move(value))) {}
  OfThisProcess(OfThisProcess&&) noexcept = default;
  ~OfThisProcess() {
    if (inherited()) std::ignore = value_.release();
  }

  bool inherited() const { return own_process != process_; }

  T& operator*() const { return *operator->(); }
  T* operator->() const {
    if (inherited()) throw Error(ErrorCode::bad_request, "this belongs to the process that forked this one");
    return value_.get();
  }

 private:
  std::unique_ptr<T> value_;
  pid_t process_ = own_process;
};

/// Kernels of any stream may be reading a brick when its last tensor goes.
struct HeldBrick {
  explicit HeldBrick(Lease granted) : lease(std::move(granted)) {}
  HeldBrick(HeldBrick&&) noexcept = default;
  ~HeldBrick() {
    try {
      lease.release_after_all_work();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the lease's own destructor then waits.
    }
  }

  Lease lease;
};

using PyClient = OfThisProcess<Client>;
using PyVolume = OfThisProcess<Volume>;
using PyArray = OfThisProcess<DeviceArray>;
using PyBrick = OfThisProcess<HeldBrick>;

/// Gives up the GIL while it lives.
class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

  // Python ends a thread that wants the GIL while it shuts down, by an unwinding that no destructor survives.
  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (const abi::__forced_unwind&) {
      for (;;) ::pause();
    }
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

void run_signal_handlers() {
  const nb::gil_scoped_acquire acquire;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

/// Runs `call` without the GIL. On the main thread, signal handlers may run, and raise, meanwhile.
template <class Call>
auto waiting(Call call) {
  const WithoutGil unlocked;
  const InterruptCheck check(::gettid() == own_process ? run_signal_handlers : nullptr);
  return call();
}

// Names are bytes to the daemon, and need not be UTF-8.
std::string raw_text(const nb::bytes& text) {
  return {text.c_str(), text.size()};
}

nb::bytes python_bytes(std::string_view text) {
  return nb::bytes(text.data(), text.size());
}

template <class Unit>
std::vector<Coord<Unit>> coords_of(const Triples& triples) {
  std::vector<Coord<Unit>> coords(triples.shape(0));
  for (std::size_t i = 0; i < coords.size(); ++i) coords[i] = {triples(i, 0), triples(i, 1), triples(i, 2)};
  return coords;
}

/// A tuple is one corner.
std::vector<VoxelCoord> corners_of(nb::handle corners) {
  if (!nb::isinstance<nb::tuple>(corners)) return coords_of<VoxelUnit>(nb::cast<Triples>(corners));
  return {std::make_from_tuple<VoxelCoord>(nb::cast<Triple>(corners))};
}

/// Its level, corners, shape, step, padding and fill.
class WantedPatches : public Patches {
 public:
  explicit WantedPatches(const nb::tuple& fields) : corners_(corners_of(fields[1])) {
    level = nb::cast<std::uint16_t>(fields[0]);
    corners = corners_;
    shape = std::make_from_tuple<VoxelCoord>(nb::cast<Triple>(fields[2]));
    step = std::make_from_tuple<VoxelCoord>(nb::cast<Triple>(fields[3]));
    padding = static_cast<Padding>(nb::cast<std::uint8_t>(fields[4]));
    fill = nb::cast<std::uint64_t>(fields[5]);
  }
  WantedPatches(const WantedPatches&) = delete;
  WantedPatches& operator=(const WantedPatches&) = delete;

 private:
  std::vector<VoxelCoord> corners_;
};

/// From volumes, a row of numbers for each draw, a shape, an order and a type. `_draws.py` says what is in a
/// row.
class WantedDraws : public Draws {
 public:
  explicit WantedDraws(const nb::tuple& fields) {
    std::vector<const Volume*> volumes;
    for (const nb::handle volume : nb::cast<nb::list>(fields[0]))
      volumes.push_back(&*nb::cast<const PyVolume&>(volume));
    const auto rows =
        nb::cast<nb::ndarray<const double, nb::shape<-1, kRowNumbers>, nb::c_contig, nb::device::cpu>>(
            fields[1]);
    for (const double* next = rows.data(); next < rows.data() + rows.size();) {
      const auto take = [&](auto&... values) {
        ((values = static_cast<std::remove_reference_t<decltype(values)>>(*next++)), ...);
      };
      Draw& draw = draws_.emplace_back(Draw{volumes.at(static_cast<std::size_t>(*next++))});
      take(draw.level);
      for (auto& row : draw.matrix) std::apply(take, row);
      Shading& shade = draw.shading;
      take(shade.background, shade.hide_missing, shade.scale, shade.offset, shade.low, shade.high,
           shade.gamma, shade.gain, shade.noise, shade.seed);
      for (Wave& wave : draw.waves) {
        std::apply(take, wave.amplitude);
        std::apply(take, wave.frequency);
        take(wave.phase);
      }
    }
    each = draws_;
    shape = std::make_from_tuple<VoxelCoord>(nb::cast<Triple>(fields[2]));
    interpolation = static_cast<Interpolation>(nb::cast<std::uint8_t>(fields[3]));
    const auto* type = std::ranges::find(kVoxelTypes, nb::cast<std::string>(fields[4]), &VoxelTraits::name);
    result = static_cast<VoxelType>(type - kVoxelTypes.begin());
    first = volumes.at(0);
  }
  WantedDraws(const WantedDraws&) = delete;
  WantedDraws& operator=(const WantedDraws&) = delete;

  const Volume* first = nullptr;

 private:
  static constexpr nb::ssize_t kRowNumbers = 2 + 12 + 10 + 7 * kWaves;

  std::vector<Draw> draws_;
};

void bind_resampling(nb::module_& module) {
  module.def(
      "resample",
      [](const nb::tuple& wanted, const HostArray& out) {
        const WantedDraws draws(wanted);
        waiting([&] { resample(draws, {static_cast<std::byte*>(out.data()), out.nbytes()}); });
      },
      nb::arg(), nb::arg().noconvert());
  module.def("crop_to_gpu", [](const nb::list& volumes, const nb::list& levels, const Triples& corners,
                               Triple shape) {
    std::vector<Crops::Crop> each(corners.shape(0));
    for (std::size_t i = 0; i < each.size(); ++i)
      each[i] = {&*nb::cast<const PyVolume&>(volumes[i]),
                 {corners(i, 0), corners(i, 1), corners(i, 2)},
                 nb::cast<std::uint16_t>(levels[i])};
    const Crops crops{each, std::make_from_tuple<VoxelCoord>(shape)};
    const std::size_t bytes = bytes_of(crops);
    const auto fill = [&](void* out, CudaStream stream) { read_to_device(crops, out, bytes, stream); };
    return PyArray(waiting([&] { return DeviceArray(*each.at(0).volume, bytes, fill); }));
  });
  module.def("resample_to_gpu", [](const nb::tuple& wanted) {
    const WantedDraws draws(wanted);
    const std::size_t bytes = bytes_of(draws);
    const auto fill = [&](void* out, CudaStream stream) { resample_to_device(draws, out, bytes, stream); };
    return PyArray(waiting([&] { return DeviceArray(*draws.first, bytes, fill); }));
  });
}

nb::tuple tuple_of(VoxelCoord coord) {
  return nb::make_tuple(coord.z, coord.y, coord.x);
}

nb::dict describe(const PyVolume& volume) {
  const VolumeInfo& info = volume->info();
  nb::list levels;
  for (const LevelInfo& level : info.levels)
    levels.append(nb::make_tuple(tuple_of(level.shape), std::tuple_cat(level.scale),
                                 std::tuple_cat(level.offset),
                                 level.chunk ? nb::object(tuple_of(*level.chunk)) : nb::none()));
  nb::dict known;
  known["path"] = python_bytes(info.spec.path);
  known["shown_path"] = python_bytes(shown_path(info.spec.path));
  known["array"] = python_bytes(info.spec.array);
  known["version"] = nb::make_tuple(info.version.fingerprint, info.version.as_of_ns);
  known["dtype"] = std::string(traits_of(info.type).name);
  known["time_points"] = info.time_points;
  known["channels"] = info.channels;
  known["spacing"] = info.spacing;
  known["spacing_unit"] = python_bytes(info.spacing_unit);
  known["note"] = python_bytes(info.note);
  known["value_scale"] = info.value_scale;
  known["value_offset"] = info.value_offset;
  known["levels"] = levels;
  known["transform"] = info.transform;

  known["world"] = info.world;
  known["labels"] = info.spec.labels;
  known["missing_values"] = std::array{info.missing_value, info.other_missing_value};
  nb::list looks;
  for (const ChannelLook& look : info.channel_looks)
    looks.append(nb::make_tuple(python_bytes(look.name), look.color));
  known["channel_looks"] = looks;
  return known;
}

/// An object with `__dlpack__`, whose tensors keep `owner` alive.
template <class... Traits>
auto tensor_of(const void* data, const std::vector<std::size_t>& shape, char kind, int width,
               std::optional<int> gpu, nb::handle owner) {
  using enum nb::dlpack::dtype_code;
  const nb::dlpack::dtype type{static_cast<std::uint8_t>(kind == 'f'   ? Float
                                                         : kind == 'i' ? Int
                                                                       : UInt),
                               static_cast<std::uint8_t>(8 * width), 1};
  return nb::ndarray<nb::array_api, Traits...>(
      const_cast<void*>(data), shape.size(), shape.data(), owner, nullptr, type,
      gpu ? nb::device::cuda::value : nb::device::cpu::value, gpu.value_or(0));
}

void bind_client(nb::module_& module) {
  module.def("reach", [](const nb::bytes& program, const nb::bytes& socket, std::string device,
                         std::vector<std::string> options) {
    const DaemonWish wish{raw_text(program), raw_text(socket), std::move(device), std::move(options)};
    return PyClient(waiting([&] { return reach_daemon(wish).client; }));
  });
  nb::class_<PyClient>(module, "Client")
      .def("device", [](const PyClient& client) { return device_name_of(*client); })
      .def("cache_folder", [](const PyClient& client) { return python_bytes(client->daemon().cache_folder); })
      .def("brick",
           [](const PyClient& client) {
             return std::array{client->daemon().brick.size, client->daemon().brick.ghost};
           })
      .def("stats",
           [](const PyClient& client) { return python_bytes(waiting([&] { return client->stats_json(); })); })
      .def("arrays",
           [](const PyClient& client, const nb::bytes& file) {
             const std::string path = raw_text(file);
             nb::list names;
             for (const std::string& name : waiting([&] { return client->arrays(path); }))
               names.append(python_bytes(name));
             return names;
           })
      .def("open", [](const PyClient& client, const nb::bytes& path, const nb::bytes& array, std::string axes,
                      std::uint64_t time, std::uint64_t channel, bool labels,
                      std::vector<std::uint64_t> shape, std::string dtype, std::int64_t offset,
                      bool close_gaps, std::string fingerprint, std::int64_t as_of_ns) {
        const VolumeSpec spec{raw_text(path),
                              raw_text(array),
                              std::move(axes),
                              time,
                              channel,
                              labels,
                              std::move(shape),
                              std::move(dtype),
                              offset < 0 ? std::nullopt : std::optional<std::uint64_t>(offset),
                              close_gaps};
        const VolumeVersion version{std::move(fingerprint), as_of_ns};
        return PyVolume(waiting([&] {
          return version.fingerprint.empty() ? client->open(spec) : client->reopen(spec, version);
        }));
      });
}

void bind_volume(nb::module_& module) {
  nb::class_<PyVolume>(module, "Volume")
      .def("describe", describe)
      .def("preview",
           [](const PyVolume& volume) { return waiting([&] { return volume->preview().values; }); })
      .def("ordinal",
           [](const PyVolume& volume) {
             return waiting([&] { return DeviceArray::ordinal_of(*volume.operator->()); });
           })
      .def(
          "read",
          [](const PyVolume& volume, const nb::tuple& wanted, const HostArray& out) {
            const WantedPatches patches(wanted);
            waiting([&] { volume->read(patches, {static_cast<std::byte*>(out.data()), out.nbytes()}); });
          },
          nb::arg(), nb::arg().noconvert())
      .def("read_to_gpu",
           [](const PyVolume& volume, const nb::tuple& wanted) {
             const WantedPatches patches(wanted);
             return PyArray(waiting([&] { return DeviceArray(*volume.operator->(), patches); }));
           })
      .def("acquire",
           [](const PyVolume& volume, std::uint16_t level, const Triples& at, std::uint32_t timeout_ms) {
             std::vector<BrickRequest> requests;
             for (const BrickCoord brick : coords_of<BrickUnit>(at)) requests.push_back({brick, level});
             nb::list bricks;
             for (Lease& lease : waiting([&] {
                    return volume->acquire(requests, {.timeout = std::chrono::milliseconds(timeout_ms)});
                  }))
               bricks.append(PyBrick(HeldBrick(std::move(lease))));
             return bricks;
           });
}

/// For a capsule of DLPack 1, whose tensor nobody else has.
void mark_copied(const nb::capsule& capsule) {
  struct Header {  // How `DLManagedTensorVersioned` starts.
    std::array<std::uint32_t, 2> version;
    void* manager;
    void (*deleter)(void*);
    std::uint64_t flags;
  };
  constexpr std::uint64_t kIsCopied = 2;
  if (std::string_view(capsule.name()) == "dltensor_versioned")
    static_cast<Header*>(capsule.data())->flags |= kIsCopied;
}

void bind_memory(nb::module_& module) {
  const auto bytes_in = [](const HostArray& array) {
    return std::span(static_cast<std::byte*>(array.data()), array.nbytes());
  };
  module.def("mark_copied", mark_copied);
  nb::class_<PyArray>(module, "Array")
      .def("precede",
           [](const PyArray& array, std::uintptr_t stream) {
             array->precede(
                 reinterpret_cast<CudaStream>(stream));  // NOLINT(performance-no-int-to-ptr): DLPack's form.
           })
      .def("copy_to_host",
           [=](const PyArray& array, const HostArray& out) {
             waiting([&] { array->copy_to_host(bytes_in(out)); });
           })
      .def("tensor",
           [](const PyArray& array, const std::vector<std::size_t>& shape, char kind, int width, int gpu) {
             return tensor_of(array->data(), shape, kind, width, gpu, nb::find(array));
           });
  nb::class_<PyBrick>(module, "Brick")
      .def("origin", [](const PyBrick& brick) { return tuple_of(brick->lease.extent().lo); })
      .def("zero", [](const PyBrick& brick) { return brick->lease.zero(); })
      .def("copy_to_host",
           [=](const PyBrick& brick, const HostArray& out) {
             waiting([&] { brick->lease.copy_to_host(bytes_in(out)); });
           })
      .def("tensor",
           [](const PyBrick& brick, const std::vector<std::size_t>& shape, char kind, int width, int gpu) {
             return tensor_of<nb::ro>(brick->lease.data(), shape, kind, width,
                                      gpu < 0 ? std::nullopt : std::optional(gpu), nb::find(brick));
           });
}

void raise_in_python(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object raised =
        nb::module_::import_("brickcache._errors")
            .attr("error_of")(std::string(name_of(error.code())), python_bytes(error.what()));
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

}  // namespace
}  // namespace brickcache

NB_MODULE(_native, module) {  // NOLINT
  using namespace brickcache;
  // Tensors of other libraries may hold bricks and arrays until the very end.
  nanobind::set_leak_warnings(false);
  ::pthread_atfork(nullptr, nullptr, [] { own_process = ::getpid(); });
  nanobind::register_exception_translator(raise_in_python);
  module.attr("version") = BRICKCACHE_VERSION;
  module.def("parse_size", [](const std::string& text) { return parse_size(text); });
  bind_client(module);
  bind_volume(module);
  bind_memory(module);
  bind_resampling(module);
}
