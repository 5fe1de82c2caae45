// One way to draw a volume through a view, behind one interface for all APIs.
#pragma once

#include "tools/graphics/opengl_canvas.h"
#include "tools/graphics/vulkan_canvas.h"

namespace brickcache::test {

/// With an atlas, on a GPU.
class KernelCanvas final : public ShaderCanvas {
 public:
  explicit KernelCanvas(const DeviceInfo& device) : canvas_(make_canvas(device)) {}

  BasicView& open(const Volume& volume, std::uint64_t atlas_bytes) override {
    view_.reset();
    type_ = volume.info().type;
    return *(view_ = std::make_unique<View>(volume, ViewOptions{atlas_bytes}));
  }

  void draw(const Scene& scene) override { canvas_->draw(*view_, type_, scene); }
  Pixels pixels() override { return canvas_->pixels(); }

 private:
  std::unique_ptr<Canvas> canvas_;
  std::unique_ptr<View> view_;
  VoxelType type_{};
};

/// The API's own checks are on.
inline std::unique_ptr<ShaderCanvas> make_canvas_for(std::string_view api, const DaemonInfo& daemon) {
  if (api == "opengl") return std::make_unique<OpenGlCanvas>(daemon.device, true);
  if (api == "vulkan") return std::make_unique<VulkanCanvas>(daemon, true);
  return std::make_unique<KernelCanvas>(daemon.device);
}

}  // namespace brickcache::test
