#include "tools/render/cuda_canvas.h"
#include "util/embed.h"

#include <array>

BRICKCACHE_EMBED(brickcache_march_kernels, BRICKCACHE_MARCH_FATBIN);

namespace brickcache {
namespace {

constexpr unsigned kBlockColumns = 8;
constexpr unsigned kBlockRows = 16;
constexpr std::array kModeEndings{"_composite", "_maximum", "_isosurface", "_slice"};

}  // namespace

CudaCanvas::CudaCanvas(const DeviceInfo& device)
    : cuda_(device),
      module_(cuda_.load_module(brickcache_march_kernels)),
      stream_(cuda_.make_stream()),
      counts_(cuda_.allocate(sizeof(SampleCounts))) {}

SampleCounts CudaCanvas::draw(View& view, VoxelType type, const Scene& scene) {
  const DeviceView frame = view.begin_frame(stream_.get());
  launch(module_.get(), std::string(traits_of(type).name) + (frame.in_atlas != 0 ? "_in_atlas" : "_in_slots"),
         &frame, scene);
  view.end_frame(stream_.get());
  return finish();
}

SampleCounts CudaCanvas::draw_field(CUmodule module, std::string_view kernel, const void* field,
                                    const Scene& scene) {
  launch(module, kernel, field, scene);
  return finish();
}

void CudaCanvas::launch(CUmodule module, std::string_view kernel, const void* field, const Scene& scene) {
  const CudaDevice::Scope scope(cuda_);
  const auto width = static_cast<unsigned>(scene.width);
  const auto height = static_cast<unsigned>(scene.height);
  if (std::exchange(pixel_count_, std::size_t{width} * height) != std::size_t{width} * height) {
    pixels_ = cuda_.allocate(pixel_count_ * sizeof(std::uint32_t));
  }
  CUfunction function = nullptr;
  cuda_.check(cuda_.cuModuleGetFunction(
                  &function, module,
                  (std::string(kernel) + kModeEndings.at(static_cast<std::size_t>(scene.mode))).c_str()),
              "find the ray marcher");
  CUdeviceptr pixels = pixels_.get();
  CUdeviceptr counts = counts_.get();
  std::array<void*, 4> arguments{const_cast<void*>(field), const_cast<Scene*>(&scene), &pixels, &counts};
  cuda_.check(cuda_.cuMemsetD8Async(counts, 0, sizeof(SampleCounts), stream_.get()), "draw a frame");
  cuda_.check(
      cuda_.cuLaunchKernel(function, (width - 1) / kBlockColumns + 1, (height - 1) / kBlockRows + 1, 1,
                           kBlockColumns, kBlockRows, 1, 0, stream_.get(), arguments.data(), nullptr),
      "draw a frame");
}

SampleCounts CudaCanvas::finish() {
  SampleCounts counts;
  cuda_.copy_to_host(&counts, counts_.get(), sizeof counts, stream_.get());
  return counts;
}

Pixels CudaCanvas::pixels() const {
  Pixels pixels(pixel_count_);
  cuda_.copy_to_host(pixels.data(), pixels_.get(), pixel_count_ * sizeof(std::uint32_t), stream_.get());
  return pixels;
}

std::unique_ptr<Canvas> make_cuda_canvas(const DeviceInfo& device) {
  return std::make_unique<CudaCanvas>(device);
}

}  // namespace brickcache
