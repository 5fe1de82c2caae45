// A Vulkan buffer with memory of its own.
#pragma once

#include <vulkan/vulkan.h>

#include <cstddef>
#include <cstdint>

#include "util/handle.h"
#include "util/os/descriptor.h"

namespace brickcache {

/// Throws `device` unless it is success.
void check_vulkan(VkResult result, const char* action);

/// Puts all later commands, and the host's reads, behind all earlier ones.
void record_full_barrier(VkCommandBuffer commands);

struct VulkanDevice {
  VkPhysicalDevice physical = VK_NULL_HANDLE;
  VkDevice device = VK_NULL_HANDLE;

  /// Runs `create(device, &info, nullptr, &made)`, and later `destroy`.
  template <class T, class Info>
  Handle<T> make(const char* action,
                 VkResult (*create)(VkDevice, const Info*, const VkAllocationCallbacks*, T*),
                 void (*destroy)(VkDevice, T, const VkAllocationCallbacks*),
                 const std::type_identity_t<Info>& info) const {
    T made{};
    check_vulkan(create(device, &info, nullptr, &made), action);
    return {made, [owner = device, destroy](T each) { destroy(owner, each, nullptr); }};
  }
};

class VulkanBuffer {
 public:
  enum class Place : std::uint8_t { device, host };

  VulkanBuffer() = default;
  VulkanBuffer(const VulkanDevice& vulkan, std::uint64_t bytes, Place place);

  /// Imports all of an allocation that CUDA has exported.
  VulkanBuffer(const VulkanDevice& vulkan, std::uint64_t bytes, const Descriptor& exported);

  VkBuffer get() const { return buffer_.get(); }
  std::uint64_t bytes() const { return bytes_; }
  VkDeviceAddress address() const { return address_; }
  std::byte* mapped() const { return mapped_; }  ///< If it is on the host. It is coherent.

 private:
  VkMemoryRequirements create(const VulkanDevice& vulkan, const void* more);
  void allocate(const VulkanDevice& vulkan, VkMemoryRequirements needs, Place place, const void* more);
  void bind(const VulkanDevice& vulkan);

  std::uint64_t bytes_ = 0;
  Handle<VkDeviceMemory> memory_;
  Handle<VkBuffer> buffer_;
  VkDeviceAddress address_ = 0;
  std::byte* mapped_ = nullptr;
};

}  // namespace brickcache
