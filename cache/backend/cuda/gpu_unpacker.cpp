#include "cache/backend/cuda/gpu_unpacker.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <nvcomp/lz4.h>

#include <algorithm>
#include <span>

#include "cache/model/packed_format.h"

namespace brickcache {
namespace {

// Arrays with one 64-bit entry for each frame. Those before `kSentTables` go to the device; the decoder
// writes the others straight to the host.
enum Table : std::uint8_t {
  kInputs,
  kInputBytes,
  kOutputs,
  kOutputBytes,
  kFrames,
  kSentTables,
  kDecodedBytes = kSentTables,
  kStatuses,
  kTables
};

constexpr std::size_t kScratchBytesPerFrame = kFrameTableBytes - kSentTables * sizeof(std::uint64_t);

/// Loaded at run time, so that one daemon starts with and without the library.
struct Nvcomp {
  void* library = ::dlopen("libnvcomp.so.5", RTLD_NOW);
  decltype(&nvcompBatchedLZ4DecompressGetTempSizeAsync) scratch_size =
      find<decltype(scratch_size)>("nvcompBatchedLZ4DecompressGetTempSizeAsync");
  decltype(&nvcompBatchedLZ4DecompressAsync) decompress =
      find<decltype(decompress)>("nvcompBatchedLZ4DecompressAsync");

  template <class Function>
  Function find(const char* name) const {
    return reinterpret_cast<Function>(library != nullptr ? ::dlsym(library, name) : nullptr);
  }
};

const Nvcomp& nvcomp_library() {
  static const Nvcomp loaded;
  return loaded;
}

template <class T>
T* on_device(CUdeviceptr address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr): the driver's form of a pointer.
}

void check_nvcomp(nvcompStatus_t status) {
  if (status == nvcompSuccess) return;
  throw Error(ErrorCode::device,
              fmt::format("cannot unpack a block (nvCOMP error {})", static_cast<int>(status)));
}

/// The staging holds the decoded frames, the scratch, the tables and the packed block, in that order.
class NvcompUnpacker final : public GpuUnpacker {
 public:
  NvcompUnpacker(const CudaDevice& cuda, std::uint64_t staging_bytes)
      : cuda_(cuda),
        tables_(
            cuda.allocate_pinned((staging_bytes / kPackedFrameBytes + 1) * kTables * sizeof(std::uint64_t))) {
  }

  CUdeviceptr start(const std::byte* packed, const PackedSizes& sizes, std::uint64_t plain_bytes,
                    CUdeviceptr staging, CUstream stream) override {
    frames_ = sizes.size();
    compressed_frames_ = 0;
    const CUdeviceptr scratch = staging + frames_ * kPackedFrameBytes;
    const CUdeviceptr tables = scratch + frames_ * kScratchBytesPerFrame;
    const auto sent = [&](Table which) { return tables + which * frames_ * sizeof(std::uint64_t); };
    const CUdeviceptr first_input = sent(kSentTables);
    CUdeviceptr input = first_input;
    for (std::size_t i = 0; i < frames_; input += sizes[i++]) {
      const std::uint64_t bytes =
          std::min<std::uint64_t>(kPackedFrameBytes, plain_bytes - i * kPackedFrameBytes);
      table(kFrames)[i] = sizes[i] == bytes ? input : staging + i * kPackedFrameBytes;
      if (sizes[i] == bytes) continue;
      const std::size_t row = compressed_frames_++;
      table(kInputs)[row] = input;
      table(kInputBytes)[row] = sizes[i];
      table(kOutputs)[row] = table(kFrames)[i];
      table(kOutputBytes)[row] = bytes;
      table(kDecodedBytes)[row] = 0;
    }
    cuda_.check(cuda_.cuMemcpyHtoDAsync(tables, tables_.get(), first_input - tables, stream),
                "copy a block's tables");
    cuda_.check(cuda_.cuMemcpyHtoDAsync(first_input, packed, input - first_input, stream),
                "copy a packed block");
    if (compressed_frames_ == 0) return sent(kFrames);

    nvcompBatchedLZ4DecompressOpts_t options = nvcompBatchedLZ4DecompressDefaultOpts;
    // The hardware engine of later GPUs wants memory that was allocated for it.
    options.backend = NVCOMP_DECOMPRESS_BACKEND_CUDA;
    std::size_t scratch_bytes = 0;
    check_nvcomp(nvcomp_library().scratch_size(compressed_frames_, kPackedFrameBytes, options, &scratch_bytes,
                                               plain_bytes));
    invariant(scratch_bytes <= tables - scratch, "nvCOMP's scratch fits the staging");
    check_nvcomp(nvcomp_library().decompress(
        on_device<const void* const>(sent(kInputs)), on_device<const std::size_t>(sent(kInputBytes)),
        on_device<const std::size_t>(sent(kOutputBytes)), table(kDecodedBytes), compressed_frames_,
        on_device<void>(scratch), scratch_bytes, on_device<void* const>(sent(kOutputs)), options, statuses(),
        stream));
    return sent(kFrames);
  }

  void check() const override {
    for (std::size_t row = 0; row < compressed_frames_; ++row) {
      check_nvcomp(statuses()[row]);
      if (table(kDecodedBytes)[row] != table(kOutputBytes)[row]) check_nvcomp(nvcompErrorCannotDecompress);
    }
  }

 private:
  std::uint64_t* table(Table which) const {
    return static_cast<std::uint64_t*>(tables_.get()) + which * frames_;
  }
  nvcompStatus_t* statuses() const { return reinterpret_cast<nvcompStatus_t*>(table(kStatuses)); }

  const CudaDevice& cuda_;
  Handle<void*> tables_;
  std::size_t frames_ = 0;
  std::size_t compressed_frames_ = 0;
};

}  // namespace

bool has_gpu_unpacker() {
  return nvcomp_library().scratch_size != nullptr && nvcomp_library().decompress != nullptr;
}

std::unique_ptr<GpuUnpacker> make_gpu_unpacker(const CudaDevice& cuda, std::uint64_t staging_bytes) {
  return std::make_unique<NvcompUnpacker>(cuda, staging_bytes);
}

}  // namespace brickcache
