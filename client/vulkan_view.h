// Out-of-core rendering in Vulkan 1.2. Link brickcache::vulkan. docs/graphics.md is the guide.
//
//   constants.view = view.begin_frame(commands);
//   vkCmdPushConstants(commands, ...);
//   vkCmdDispatch(commands, ...);
//   view.end_frame(commands, fence);
#pragma once

#include <vulkan/vulkan.h>

#include "view.h"

namespace brickcache {

/// The daemon's GPU, by its UUID. For a daemon on the host, the most capable one. Throws `device` if there is
/// none.
VkPhysicalDevice vulkan_device_for(VkInstance instance, const DaemonInfo& daemon);

/// What the device must be created with, besides the features bufferDeviceAddress, storageBuffer8BitAccess
/// and storageBuffer16BitAccess. Stages other than compute also need their StoresAndAtomics.
std::vector<const char*> vulkan_extensions_for(const DaemonInfo& daemon);

struct VulkanOptions {
  /// For a daemon on the host: the most that the copies of its bricks take. On a GPU, shaders read its slots
  /// in place.
  std::uint64_t atlas_bytes = std::uint64_t{1} << 30;
};

/// Submit each frame that you begin, in order, and all to one queue. Destroy it before its device: that waits
/// until the device is idle.
class VulkanView : public BasicView {
 public:
  VulkanView(const Volume& volume, VkPhysicalDevice physical, VkDevice device,
             const VulkanOptions& options = {});

  /// Records the update of the page table, outside a render pass. It waits for nothing. Shaders pass the
  /// result to `bc_use`.
  VkDeviceAddress begin_frame(VkCommandBuffer commands);

  /// Call it after the frame's last command that looks into the view, outside a render pass. No slot that the
  /// frame may read is given back before its submission has signalled the fence, or the timeline semaphore
  /// has this value. The view only looks at them, so they must last as long as it is used.
  void end_frame(VkCommandBuffer commands, VkFence fence);
  void end_frame(VkCommandBuffer commands, VkSemaphore timeline, std::uint64_t value);
};

}  // namespace brickcache
