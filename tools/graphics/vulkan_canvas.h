#pragma once

#include <optional>

#include "client/graphics/vulkan_buffer.h"
#include "client/vulkan_view.h"
#include "tools/graphics/shader_canvas.h"

namespace brickcache {

class VulkanCanvas final : public ShaderCanvas {
 public:
  static constexpr std::size_t kFramesInFlight = 3;

  /// If it is `checked`, it needs the validation layer.
  VulkanCanvas(const DaemonInfo& daemon, bool checked);

  BasicView& open(const Volume& volume, std::uint64_t atlas_bytes) override;
  void draw(const Scene& scene) override { wait_for(submit(scene)); }
  Pixels pixels() override { return pixels_of(submitted_); }

  /// Returns the frame's number. The GPU starts on it only when the gate has been opened to this value.
  std::uint64_t submit(const Scene& scene, std::uint64_t gate = 0);
  void open_gate(std::uint64_t value) const;
  void wait_for(std::uint64_t frame) const;
  Pixels pixels_of(std::uint64_t frame);

  /// Tells the view of a frame's end by a fence, and not by a timeline semaphore.
  bool uses_fences = false;

 private:
  struct Frame {
    VkCommandBuffer commands = VK_NULL_HANDLE;
    VkDescriptorSet bindings = VK_NULL_HANDLE;
    Handle<VkFence> fence;
    VulkanBuffer scene;
    VulkanBuffer pixels;
  };

  void make_instance(bool checked);
  void make_device(const DaemonInfo& daemon);
  void make_frames();
  Handle<VkSemaphore> make_timeline() const;
  void bind(Frame& frame, std::size_t pixel_bytes) const;

  Handle<VkInstance> instance_;
  Handle<VkDebugUtilsMessengerEXT> messenger_;
  Handle<VkDevice> device_;
  VulkanDevice vulkan_;
  std::uint32_t family_ = 0;
  VkQueue queue_ = VK_NULL_HANDLE;
  Handle<VkSemaphore> gate_;
  Handle<VkSemaphore> finished_;
  Handle<VkCommandPool> command_pool_;
  Handle<VkDescriptorSetLayout> set_layout_;
  Handle<VkDescriptorPool> descriptor_pool_;
  Handle<VkPipelineLayout> layout_;
  Handle<VkPipeline> pipeline_;
  std::array<Frame, kFramesInFlight> frames_;
  std::uint64_t submitted_ = 0;
  std::optional<VulkanView> view_;  // Its end waits for the device.
};

}  // namespace brickcache
