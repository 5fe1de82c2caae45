#include "tools/graphics/vulkan_canvas.h"

#include <cstring>

#include "march_spirv.h"

namespace brickcache {
namespace {

VKAPI_ATTR VkBool32 note_message(VkDebugUtilsMessageSeverityFlagBitsEXT /*severity*/,
                                 VkDebugUtilsMessageTypeFlagsEXT /*type*/,
                                 const VkDebugUtilsMessengerCallbackDataEXT* data, void* canvas) {
  static_cast<ShaderCanvas*>(canvas)->complaints.emplace_back(data->pMessage);
  return VK_FALSE;
}

}  // namespace

VulkanCanvas::VulkanCanvas(const DaemonInfo& daemon, bool checked) {
  make_instance(checked);
  make_device(daemon);
  make_frames();
  gate_ = make_timeline();
  finished_ = make_timeline();
}

void VulkanCanvas::make_instance(bool checked) {
  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .apiVersion = VK_API_VERSION_1_2};
  const char* const layer = "VK_LAYER_KHRONOS_validation";
  const std::array extensions{VK_EXT_DEBUG_UTILS_EXTENSION_NAME, VK_EXT_VALIDATION_FEATURES_EXTENSION_NAME};
  constexpr VkValidationFeatureEnableEXT kHazards =
      VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT;
  const VkValidationFeaturesEXT more{VK_STRUCTURE_TYPE_VALIDATION_FEATURES_EXT, nullptr, 1, &kHazards};
  VkInstanceCreateInfo wanted{VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, nullptr, 0, &application};
  if (checked)
    wanted = {wanted.sType, &more, 0, &application, 1, &layer, extensions.size(), extensions.data()};
  VkInstance instance = VK_NULL_HANDLE;
  check_vulkan(vkCreateInstance(&wanted, nullptr, &instance),
               checked ? "start Vulkan with its validation layer" : "start Vulkan");
  instance_ = {instance, [](VkInstance made) { vkDestroyInstance(made, nullptr); }};
  if (!checked) return;
  const VkDebugUtilsMessengerCreateInfoEXT listener{
      VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
      nullptr,
      0,
      VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT | VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
      VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT | VK_DEBUG_UTILS_MESSAGE_TYPE_PERFORMANCE_BIT_EXT,
      note_message,
      static_cast<ShaderCanvas*>(this)};
  const auto create = reinterpret_cast<PFN_vkCreateDebugUtilsMessengerEXT>(
      vkGetInstanceProcAddr(instance, "vkCreateDebugUtilsMessengerEXT"));
  const auto destroy = reinterpret_cast<PFN_vkDestroyDebugUtilsMessengerEXT>(
      vkGetInstanceProcAddr(instance, "vkDestroyDebugUtilsMessengerEXT"));
  VkDebugUtilsMessengerEXT messenger = VK_NULL_HANDLE;
  check_vulkan(create(instance, &listener, nullptr, &messenger), "listen to the validation layer");
  messenger_ = {messenger, [=](VkDebugUtilsMessengerEXT made) { destroy(instance, made, nullptr); }};
}

void VulkanCanvas::make_device(const DaemonInfo& daemon) {
  vulkan_.physical = vulkan_device_for(instance_.get(), daemon);
  std::array<VkQueueFamilyProperties, 16> families{};
  std::uint32_t count = families.size();
  vkGetPhysicalDeviceQueueFamilyProperties(vulkan_.physical, &count, families.data());
  while (family_ + 1 < count && (families[family_].queueFlags & VK_QUEUE_COMPUTE_BIT) == 0) ++family_;
  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{
      VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, nullptr, 0, family_, 1, &priority};
  VkPhysicalDeviceVulkan11Features older{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES,
                                         .storageBuffer16BitAccess = VK_TRUE};
  const VkPhysicalDeviceVulkan12Features features{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
      .pNext = &older,
      .storageBuffer8BitAccess = VK_TRUE,
      .timelineSemaphore = VK_TRUE,
      .bufferDeviceAddress = VK_TRUE};
  const std::vector<const char*> extensions = vulkan_extensions_for(daemon);
  const VkDeviceCreateInfo wanted{
      VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,          &features,        0, 1, &queue, 0, nullptr,
      static_cast<std::uint32_t>(extensions.size()), extensions.data()};
  check_vulkan(vkCreateDevice(vulkan_.physical, &wanted, nullptr, &vulkan_.device), "create a Vulkan device");
  device_ = {vulkan_.device, [](VkDevice made) { vkDestroyDevice(made, nullptr); }};
  vkGetDeviceQueue(vulkan_.device, family_, 0, &queue_);
}

void VulkanCanvas::make_frames() {
  constexpr std::array<VkDescriptorSetLayoutBinding, 2> kBindings{
      {{0, VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT},
       {1, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT}}};
  constexpr std::array<VkDescriptorPoolSize, 2> kSizes{
      {{VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, kFramesInFlight},
       {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, kFramesInFlight}}};
  const char* const action = "set up the frames";
  set_layout_ = vulkan_.make(
      action, vkCreateDescriptorSetLayout, vkDestroyDescriptorSetLayout,
      {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO, nullptr, 0, kBindings.size(), kBindings.data()});
  VkDescriptorSetLayout set_layout = set_layout_.get();
  layout_ = vulkan_.make(action, vkCreatePipelineLayout, vkDestroyPipelineLayout,
                         {VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO, nullptr, 0, 1, &set_layout});
  descriptor_pool_ = vulkan_.make(action, vkCreateDescriptorPool, vkDestroyDescriptorPool,
                                  {VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO, nullptr, 0, kFramesInFlight,
                                   kSizes.size(), kSizes.data()});
  command_pool_ = vulkan_.make(action, vkCreateCommandPool, vkDestroyCommandPool,
                               {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr,
                                VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT, family_});
  const VkCommandBufferAllocateInfo commands{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr,
                                             command_pool_.get(), VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
  const VkDescriptorSetAllocateInfo bindings{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, nullptr,
                                             descriptor_pool_.get(), 1, &set_layout};
  for (Frame& frame : frames_) {
    check_vulkan(vkAllocateCommandBuffers(vulkan_.device, &commands, &frame.commands), action);
    check_vulkan(vkAllocateDescriptorSets(vulkan_.device, &bindings, &frame.bindings), action);
    frame.fence = vulkan_.make(action, vkCreateFence, vkDestroyFence,
                               {VK_STRUCTURE_TYPE_FENCE_CREATE_INFO, nullptr, VK_FENCE_CREATE_SIGNALED_BIT});
    frame.scene = {vulkan_, sizeof(ShaderScene), VulkanBuffer::Place::device};
  }
}

Handle<VkSemaphore> VulkanCanvas::make_timeline() const {
  const VkSemaphoreTypeCreateInfo kind{VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO, nullptr,
                                       VK_SEMAPHORE_TYPE_TIMELINE};
  return vulkan_.make("create a semaphore", vkCreateSemaphore, vkDestroySemaphore,
                      {VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &kind});
}

BasicView& VulkanCanvas::open(const Volume& volume, std::uint64_t atlas_bytes) {
  view_.reset();
  const Handle<VkShaderModule> shader = vulkan_.make(
      "load the shader", vkCreateShaderModule, vkDestroyShaderModule,
      {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, nullptr, 0, sizeof march_spirv, march_spirv});
  const int type = static_cast<int>(volume.info().type);
  const VkSpecializationMapEntry entry{0, 0, sizeof type};
  const VkSpecializationInfo constants{1, &entry, sizeof type, &type};
  const VkComputePipelineCreateInfo wanted{VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                           nullptr,
                                           0,
                                           {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO, nullptr, 0,
                                            VK_SHADER_STAGE_COMPUTE_BIT, shader.get(), "main", &constants},
                                           layout_.get()};
  VkPipeline pipeline = VK_NULL_HANDLE;
  check_vulkan(vkCreateComputePipelines(vulkan_.device, VK_NULL_HANDLE, 1, &wanted, nullptr, &pipeline),
               "compile the shader");
  pipeline_ = {pipeline, [this](VkPipeline made) { vkDestroyPipeline(vulkan_.device, made, nullptr); }};
  return view_.emplace(volume, vulkan_.physical, vulkan_.device, VulkanOptions{atlas_bytes});
}

void VulkanCanvas::bind(Frame& frame, std::size_t pixel_bytes) const {
  frame.pixels = {vulkan_, pixel_bytes, VulkanBuffer::Place::device};
  for (const std::uint32_t binding : {0U, 1U}) {
    const VkDescriptorBufferInfo buffer{(binding == 0 ? frame.scene : frame.pixels).get(), 0, VK_WHOLE_SIZE};
    const VkWriteDescriptorSet write{
        VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
        nullptr,
        frame.bindings,
        binding,
        0,
        1,
        binding == 0 ? VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER : VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
        nullptr,
        &buffer};
    vkUpdateDescriptorSets(vulkan_.device, 1, &write, 0, nullptr);
  }
}

std::uint64_t VulkanCanvas::submit(const Scene& scene, std::uint64_t gate) {
  VulkanView& view = view_.value();  // NOLINT(bugprone-unchecked-optional-access)
  Frame& frame = frames_[++submitted_ % kFramesInFlight];
  VkFence fence = frame.fence.get();
  if (submitted_ > kFramesInFlight) wait_for(submitted_ - kFramesInFlight);
  ShaderScene constants(scene);
  if (const std::size_t bytes = constants.pixel_count() * sizeof(std::uint32_t);
      frame.pixels.bytes() != bytes)
    bind(frame, bytes);
  const VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  check_vulkan(vkBeginCommandBuffer(frame.commands, &begin), "record a frame");
  constants.view = view.begin_frame(frame.commands);
  vkCmdUpdateBuffer(frame.commands, frame.scene.get(), 0, sizeof constants, &constants);
  record_full_barrier(frame.commands);
  vkCmdBindPipeline(frame.commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline_.get());
  vkCmdBindDescriptorSets(frame.commands, VK_PIPELINE_BIND_POINT_COMPUTE, layout_.get(), 0, 1,
                          &frame.bindings, 0, nullptr);
  vkCmdDispatch(frame.commands, constants.block_columns(), constants.block_rows(), 1);
  uses_fences ? view.end_frame(frame.commands, fence)
              : view.end_frame(frame.commands, finished_.get(), submitted_);
  check_vulkan(vkEndCommandBuffer(frame.commands), "record a frame");

  VkSemaphore before = gate_.get();
  VkSemaphore after = finished_.get();
  const VkPipelineStageFlags stages = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
  const VkTimelineSemaphoreSubmitInfo values{
      VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO, nullptr, 1, &gate, 1, &submitted_};
  const VkSubmitInfo work{
      VK_STRUCTURE_TYPE_SUBMIT_INFO, &values, 1, &before, &stages, 1, &frame.commands, 1, &after};
  check_vulkan(vkResetFences(vulkan_.device, 1, &fence), "submit a frame");
  check_vulkan(vkQueueSubmit(queue_, 1, &work, fence), "submit a frame");
  return submitted_;
}

void VulkanCanvas::open_gate(std::uint64_t value) const {
  const VkSemaphoreSignalInfo signal{VK_STRUCTURE_TYPE_SEMAPHORE_SIGNAL_INFO, nullptr, gate_.get(), value};
  check_vulkan(vkSignalSemaphore(vulkan_.device, &signal), "let a frame start");
}

void VulkanCanvas::wait_for(std::uint64_t frame) const {
  VkFence fence = frames_[frame % kFramesInFlight].fence.get();
  check_vulkan(vkWaitForFences(vulkan_.device, 1, &fence, VK_TRUE, UINT64_MAX), "wait for a frame");
  // Either may be signalled first.
  VkSemaphore finished = finished_.get();
  const VkSemaphoreWaitInfo reached{VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO, nullptr, 0, 1, &finished, &frame};
  check_vulkan(vkWaitSemaphores(vulkan_.device, &reached, UINT64_MAX), "wait for a frame");
}

Pixels VulkanCanvas::pixels_of(std::uint64_t frame) {
  const Frame& own = frames_[frame % kFramesInFlight];
  const VulkanBuffer copy(vulkan_, own.pixels.bytes(), VulkanBuffer::Place::host);
  const VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  const VkBufferCopy all{0, 0, copy.bytes()};
  const VkSubmitInfo work{
      .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &own.commands};
  wait_for(frame);
  check_vulkan(vkBeginCommandBuffer(own.commands, &begin), "copy a picture");
  vkCmdCopyBuffer(own.commands, own.pixels.get(), copy.get(), 1, &all);
  record_full_barrier(own.commands);
  check_vulkan(vkEndCommandBuffer(own.commands), "copy a picture");
  check_vulkan(vkQueueSubmit(queue_, 1, &work, VK_NULL_HANDLE), "copy a picture");
  check_vulkan(vkQueueWaitIdle(queue_), "copy a picture");
  Pixels pixels(copy.bytes() / sizeof(std::uint32_t));
  std::memcpy(pixels.data(), copy.mapped(), copy.bytes());
  return pixels;
}

}  // namespace brickcache
