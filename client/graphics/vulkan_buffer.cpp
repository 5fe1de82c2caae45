#include "client/graphics/vulkan_buffer.h"

#include <fcntl.h>
#include <fmt/format.h>

#include "proto/byte_size.h"
#include "proto/error.h"

namespace brickcache {
namespace {

/// Cached host memory is much quicker to read, but need not exist.
std::uint32_t memory_type_for(VkPhysicalDevice physical, std::uint32_t allowed, VulkanBuffer::Place place) {
  constexpr VkMemoryPropertyFlags kCoherent =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  const bool on_host = place == VulkanBuffer::Place::host;
  VkPhysicalDeviceMemoryProperties memory{};
  vkGetPhysicalDeviceMemoryProperties(physical, &memory);
  for (const VkMemoryPropertyFlags wanted :
       {on_host ? kCoherent | VK_MEMORY_PROPERTY_HOST_CACHED_BIT
                : VkMemoryPropertyFlags{VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT},
        on_host ? kCoherent : 0}) {
    for (std::uint32_t type = 0; type < memory.memoryTypeCount; ++type) {
      if ((allowed >> type & 1) != 0 && (memory.memoryTypes[type].propertyFlags & wanted) == wanted)
        return type;
    }
  }
  throw Error(ErrorCode::device, "the Vulkan device has no memory for a view's buffers");
}

}  // namespace

void check_vulkan(VkResult result, const char* action) {
  if (result == VK_SUCCESS) return;
  const char* cause = result == VK_ERROR_OUT_OF_DEVICE_MEMORY ? "the GPU is out of memory"
                      : result == VK_ERROR_DEVICE_LOST        ? "the device is lost"
                                                              : "Vulkan refuses";
  throw Error(ErrorCode::device,
              fmt::format("cannot {}: {} (VkResult {})", action, cause, static_cast<int>(result)));
}

void record_full_barrier(VkCommandBuffer commands) {
  const VkMemoryBarrier barrier{
      VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, VK_ACCESS_MEMORY_WRITE_BIT,
      VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT | VK_ACCESS_HOST_READ_BIT};
  vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                       VK_PIPELINE_STAGE_ALL_COMMANDS_BIT | VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &barrier, 0,
                       nullptr, 0, nullptr);
}

VulkanBuffer::VulkanBuffer(const VulkanDevice& vulkan, std::uint64_t bytes, Place place) : bytes_(bytes) {
  allocate(vulkan, create(vulkan, nullptr), place, nullptr);
  bind(vulkan);
  if (place == Place::host)
    check_vulkan(
        vkMapMemory(vulkan.device, memory_.get(), 0, VK_WHOLE_SIZE, 0, reinterpret_cast<void**>(&mapped_)),
        "map a buffer");
}

VulkanBuffer::VulkanBuffer(const VulkanDevice& vulkan, std::uint64_t bytes, const Descriptor& exported)
    : bytes_(bytes) {
  constexpr auto kKind = VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT;
  const VkExternalMemoryBufferCreateInfo external{VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO,
                                                  nullptr, kKind};
  VkMemoryRequirements needs = create(vulkan, &external);
  needs.size = bytes;
  Descriptor copy(::fcntl(exported.get(), F_DUPFD_CLOEXEC, 0));
  if (!copy) throw_errno("cannot pass the daemon's pool to Vulkan");
  const VkImportMemoryFdInfoKHR source{VK_STRUCTURE_TYPE_IMPORT_MEMORY_FD_INFO_KHR, nullptr, kKind,
                                       copy.get()};
  allocate(vulkan, needs, Place::device, &source);
  // It is the driver's now.
  copy.release();
  bind(vulkan);
}

VkMemoryRequirements VulkanBuffer::create(const VulkanDevice& vulkan, const void* more) {
  buffer_ = vulkan.make("create a buffer", vkCreateBuffer, vkDestroyBuffer,
                        {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                         .pNext = more,
                         .size = bytes_,
                         .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                                  VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT | VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
                                  VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT});
  VkMemoryRequirements needs{};
  vkGetBufferMemoryRequirements(vulkan.device, buffer_.get(), &needs);
  return needs;
}

void VulkanBuffer::allocate(const VulkanDevice& vulkan, VkMemoryRequirements needs, Place place,
                            const void* more) {
  const VkMemoryAllocateFlagsInfo flags{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO, more,
                                        VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  const std::string action =
      more != nullptr ? "import the daemon's pool" : "allocate a buffer of " + size_text(bytes_);
  memory_ = vulkan.make(action.c_str(), vkAllocateMemory, vkFreeMemory,
                        {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs.size,
                         memory_type_for(vulkan.physical, needs.memoryTypeBits, place)});
}

void VulkanBuffer::bind(const VulkanDevice& vulkan) {
  check_vulkan(vkBindBufferMemory(vulkan.device, buffer_.get(), memory_.get(), 0), "bind a buffer");
  const VkBufferDeviceAddressInfo which{VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, nullptr, buffer_.get()};
  address_ = vkGetBufferDeviceAddress(vulkan.device, &which);
}

}  // namespace brickcache
