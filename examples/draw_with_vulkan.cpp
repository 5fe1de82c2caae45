// An out-of-core renderer in Vulkan: the maximum intensity of a volume, from the value LOW to HIGH.
//   draw_with_vulkan FILE LOW HIGH > picture.pgm
// It leaves its Vulkan objects to the end of the process.
#include <brickcache/client/vulkan_view.h>

#include <array>
#include <cstdio>

#include "draw_with_vulkan_spirv.h"  // CMake makes it of draw_with_vulkan.comp.

namespace bc = brickcache;

constexpr std::uint32_t kSide = 512;

struct Constants {
  VkDeviceAddress view;
  VkDeviceAddress picture;
  std::array<float, 2> window;
};

void check(VkResult result) {
  if (result != VK_SUCCESS) throw std::runtime_error("Vulkan failed with " + std::to_string(result));
}

/// With one queue, of the first family.
VkDevice make_device(VkPhysicalDevice physical, const bc::DaemonInfo& daemon) {
  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{
      VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, nullptr, 0, 0, 1, &priority};
  VkPhysicalDeviceVulkan11Features older{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES,
                                         .storageBuffer16BitAccess = VK_TRUE};
  const VkPhysicalDeviceVulkan12Features features{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
      .pNext = &older,
      .storageBuffer8BitAccess = VK_TRUE,
      .bufferDeviceAddress = VK_TRUE};
  const std::vector<const char*> extensions = bc::vulkan_extensions_for(daemon);
  const VkDeviceCreateInfo wanted{
      VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,          &features,        0, 1, &queue, 0, nullptr,
      static_cast<std::uint32_t>(extensions.size()), extensions.data()};
  VkDevice device{};
  check(vkCreateDevice(physical, &wanted, nullptr, &device));
  return device;
}

/// In host memory, which the shader writes to by its address.
VkDeviceAddress make_picture(VkPhysicalDevice physical, VkDevice device, float** shades) {
  const VkBufferCreateInfo wanted{
      VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, nullptr, 0, sizeof(float) * kSide * kSide,
      VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT};
  VkBufferDeviceAddressInfo made{VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO};
  check(vkCreateBuffer(device, &wanted, nullptr, &made.buffer));
  VkMemoryRequirements needs{};
  VkPhysicalDeviceMemoryProperties kinds{};
  vkGetBufferMemoryRequirements(device, made.buffer, &needs);
  vkGetPhysicalDeviceMemoryProperties(physical, &kinds);
  const VkMemoryAllocateFlagsInfo flags{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO, nullptr,
                                        VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  VkMemoryAllocateInfo allocation{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs.size};
  for (std::uint32_t& type = allocation.memoryTypeIndex;
       (needs.memoryTypeBits >> type & 1) == 0 ||
       (kinds.memoryTypes[type].propertyFlags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT) == 0;)
    ++type;
  VkDeviceMemory memory{};
  check(vkAllocateMemory(device, &allocation, nullptr, &memory));
  check(vkBindBufferMemory(device, made.buffer, memory, 0));
  check(vkMapMemory(device, memory, 0, VK_WHOLE_SIZE, 0, reinterpret_cast<void**>(shades)));
  return vkGetBufferDeviceAddress(device, &made);
}

VkPipeline make_pipeline(VkDevice device, VkPipelineLayout layout, int voxel_type) {
  const VkShaderModuleCreateInfo code{VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, nullptr, 0, sizeof spirv,
                                      spirv};
  const VkSpecializationMapEntry entry{0, 0, sizeof voxel_type};
  const VkSpecializationInfo constants{1, &entry, sizeof voxel_type, &voxel_type};
  VkComputePipelineCreateInfo wanted{VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                     nullptr,
                                     0,
                                     {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                      nullptr,
                                      0,
                                      VK_SHADER_STAGE_COMPUTE_BIT,
                                      {},
                                      "main",
                                      &constants},
                                     layout};
  check(vkCreateShaderModule(device, &code, nullptr, &wanted.stage.module));
  VkPipeline pipeline{};
  check(vkCreateComputePipelines(device, VK_NULL_HANDLE, 1, &wanted, nullptr, &pipeline));
  return pipeline;
}

VkCommandBuffer make_commands(VkDevice device) {
  const VkCommandPoolCreateInfo pool{VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr,
                                     VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT};
  VkCommandBufferAllocateInfo wanted{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                     .commandBufferCount = 1};
  check(vkCreateCommandPool(device, &pool, nullptr, &wanted.commandPool));
  VkCommandBuffer commands{};
  check(vkAllocateCommandBuffers(device, &wanted, &commands));
  return commands;
}

int main(int argc, char** argv) try {
  if (argc != 4) throw std::runtime_error("usage: draw_with_vulkan FILE LOW HIGH > picture.pgm");
  const bc::Client client;
  const bc::Volume volume = client.open({.path = argv[1]});

  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .apiVersion = VK_API_VERSION_1_2};
  const VkInstanceCreateInfo start{VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, nullptr, 0, &application};
  VkInstance instance{};
  check(vkCreateInstance(&start, nullptr, &instance));
  VkPhysicalDevice physical = bc::vulkan_device_for(instance, client.daemon());
  VkDevice device = make_device(physical, client.daemon());
  VkQueue queue{};
  vkGetDeviceQueue(device, 0, 0, &queue);

  const VkPushConstantRange range{VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(Constants)};
  const VkPipelineLayoutCreateInfo inputs{
      VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO, nullptr, 0, 0, nullptr, 1, &range};
  const VkFenceCreateInfo unsignalled{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
  VkPipelineLayout layout{};
  VkFence fence{};
  check(vkCreatePipelineLayout(device, &inputs, nullptr, &layout));
  check(vkCreateFence(device, &unsignalled, nullptr, &fence));
  VkPipeline pipeline = make_pipeline(device, layout, static_cast<int>(volume.info().type));
  VkCommandBuffer commands = make_commands(device);
  float* shades = nullptr;
  Constants constants{0, make_picture(physical, device, &shades), {std::stof(argv[2]), std::stof(argv[3])}};

  bc::VulkanView view(volume, physical, device);
  view.set_visible({{constants.window[0], INFINITY}});
  do {
    view.wait_for_bricks(std::chrono::milliseconds(100));  // An interactive renderer would show each frame.
    const VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    check(vkBeginCommandBuffer(commands, &begin));
    constants.view = view.begin_frame(commands);
    vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
    vkCmdPushConstants(commands, layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof constants, &constants);
    vkCmdDispatch(commands, kSide / 8, kSide / 8, 1);
    view.end_frame(commands, fence);
    const VkMemoryBarrier for_host{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, VK_ACCESS_SHADER_WRITE_BIT,
                                   VK_ACCESS_HOST_READ_BIT};
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_PIPELINE_STAGE_HOST_BIT, 0, 1,
                         &for_host, 0, nullptr, 0, nullptr);
    check(vkEndCommandBuffer(commands));

    const VkSubmitInfo frame{
        .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands};
    check(vkResetFences(device, 1, &fence));
    check(vkQueueSubmit(queue, 1, &frame, fence));
    check(vkWaitForFences(device, 1, &fence, VK_TRUE, UINT64_MAX));
    if (const auto error = view.status().error) throw bc::Error(*error);
  } while (!view.status().complete);

  std::printf("P2 %u %u 255\n", kSide, kSide);
  for (std::uint32_t i = 0; i < kSide * kSide; ++i) std::printf("%.0f\n", 255 * shades[i]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
