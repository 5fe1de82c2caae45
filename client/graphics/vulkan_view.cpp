#include "client/vulkan_view.h"

#include <fmt/format.h>

#include <atomic>
#include <cstring>

#include "client/atlas/atlas_shape.h"
#include "client/graphics/vulkan_buffer.h"
#include "client/paging/page_table.h"
#include "proto/byte_size.h"

namespace brickcache {
namespace {

using Place = VulkanBuffer::Place;

bool is_on_gpu(const DaemonInfo& daemon) {
  return daemon.device.backend == BackendKind::cuda;
}

/// 0 if a view cannot use it.
int rank_of(VkPhysicalDevice physical, const DaemonInfo& daemon) {
  VkPhysicalDeviceIDProperties id{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES};
  VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &id};
  vkGetPhysicalDeviceProperties2(physical, &all);
  if (all.properties.apiVersion < VK_API_VERSION_1_2) return 0;
  if (is_on_gpu(daemon))
    return std::memcmp(id.deviceUUID, daemon.device.uuid.data(), VK_UUID_SIZE) == 0 ? 1 : 0;
  const VkPhysicalDeviceType type = all.properties.deviceType;
  return type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 3 : type == VK_PHYSICAL_DEVICE_TYPE_CPU ? 1 : 2;
}

std::string wanted_device(const DaemonInfo& daemon) {
  return is_on_gpu(daemon)
             ? fmt::format("the daemon's GPU, {} ({})", daemon.device.name, daemon.device.uuid_text())
             : "of Vulkan 1.2 or later";
}

std::uint64_t cell_bytes_of(const Volume& volume) {
  return round_up(Pager::link_of(volume).daemon().brick.voxels() * width_of(volume.info().type), 256);
}

/// What tells that a frame has finished.
struct Signal {
  VkFence fence = VK_NULL_HANDLE;
  VkSemaphore timeline = VK_NULL_HANDLE;
  std::uint64_t value = 0;
};

class VulkanTable final : public PageTable {
 public:
  /// With no `cells`, it imports the pool.
  VulkanTable(const Volume& volume, const VulkanDevice& vulkan, std::size_t cells)
      : PageTable(volume, shelf_for(volume, cells)),
        vulkan_(vulkan),
        imports_(cells == 0),
        voxels_(imports_ ? VulkanBuffer(vulkan, link_.daemon().device.pool_bytes, link_.pool_descriptor())
                         : VulkanBuffer(vulkan, cells * cell_bytes_of(volume), Place::device)) {
    for (Buffers& each : buffers_) {
      each.pages = {vulkan, table_bytes() - kPagesOffset, Place::host};
      each.record = {vulkan, kRecordBytes + sizeof frame_, Place::host};
      std::memset(each.record.mapped() + kRecordBytes, 0, sizeof frame_);
    }
  }

  ~VulkanTable() override { vkDeviceWaitIdle(vulkan_.device); }

  VkDeviceAddress begin(VkCommandBuffer commands) {
    record_full_barrier(commands_ = commands);
    begin_frame();
    const struct {
      shading::bc_Settings settings;
      VkDeviceAddress pool;
      VkDeviceAddress record;
    } head{settings_, voxels_.address(), record_.address()};
    vkCmdUpdateBuffer(commands, table_.get(), 0, sizeof head, &head);
    record_full_barrier(commands);
    return table_.address();
  }

  void end(VkCommandBuffer commands, const Signal& signal) {
    if (signal.fence == VK_NULL_HANDLE && signal.timeline == VK_NULL_HANDLE)
      throw Error(ErrorCode::bad_request, "end_frame needs a fence or a timeline semaphore");
    // The renderer resets a fence before it uses it again, so we may never see that it was signalled.
    for (Buffers& each : buffers_) {
      if (signal.fence != VK_NULL_HANDLE && each.signal.fence == signal.fence) each.signal = {};
    }
    commands_ = commands;
    signal_ = signal;
    end_frame();
  }

 private:
  struct Buffers {
    VulkanBuffer pages;
    VulkanBuffer bricks;
    VulkanBuffer record;  // The frame's number follows it.
    std::uint64_t frame = 0;
    Signal signal;
  };

  static Shelf shelf_for(const Volume& volume, std::size_t cells) {
    if (cells == 0) return {};
    return {cells - 1,
            [units = cell_bytes_of(volume) / 256](std::uint32_t cell) {
              return static_cast<std::uint32_t>(cell * units);
            },
            most_uploads_of(volume)};
  }

  void write(std::size_t turn, std::size_t offset, std::span<const std::byte> bytes) override {
    const VulkanBuffer& staging = offset < kPagesOffset ? head_ : buffers_[turn].pages;
    const VkBufferCopy copy{offset < kPagesOffset ? offset : 0, offset, bytes.size()};
    std::memcpy(staging.mapped() + copy.srcOffset, bytes.data(), bytes.size());
    vkCmdCopyBuffer(commands_, staging.get(), table_.get(), 1, &copy);
  }

  void clear_record() override { vkCmdFillBuffer(commands_, record_.get(), 0, kRecordBytes, 0); }

  void fill(std::size_t turn, std::span<const Placed> bricks) override {
    const std::uint64_t cell_bytes = cell_bytes_of(volume_);
    VulkanBuffer& staging = buffers_[turn].bricks;
    if (staging.bytes() < bricks.size() * cell_bytes)
      staging = {vulkan_, std::bit_ceil(bricks.size()) * cell_bytes, Place::host};
    std::vector<VkBufferCopy> copies;
    for (const Placed& brick : bricks) {
      const VkBufferCopy& copy = copies.emplace_back(
          VkBufferCopy{copies.size() * cell_bytes, std::uint64_t{brick.place} * 256, cell_bytes});
      std::memcpy(staging.mapped() + copy.srcOffset, link_.pool().address(brick.slot_offset), cell_bytes);
    }
    vkCmdCopyBuffer(commands_, staging.get(), voxels_.get(), static_cast<std::uint32_t>(copies.size()),
                    copies.data());
  }

  void give_back(std::vector<Lease>& leases) override {
    if (!imports_) release_all(leases);
  }

  void save_record(std::size_t turn) override {
    Buffers& own = buffers_[turn];
    own.frame = frame_;
    own.signal = signal_;
    const VkBufferCopy copy{0, 0, kRecordBytes};
    record_full_barrier(commands_);
    vkCmdCopyBuffer(commands_, record_.get(), own.record.get(), 1, &copy);
    record_full_barrier(commands_);
    clear_record();
    vkCmdUpdateBuffer(commands_, own.record.get(), kRecordBytes, sizeof frame_, &frame_);
    record_full_barrier(commands_);
  }

  /// A fence may still be signalled from its last use. So the frame's last command must have written its
  /// number too.
  const std::byte* saved_record(std::size_t turn) override {
    const Buffers& own = buffers_[turn];
    const std::atomic_ref written(*reinterpret_cast<std::uint64_t*>(own.record.mapped() + kRecordBytes));
    return written.load(std::memory_order_acquire) == own.frame && has_passed(own.signal)
               ? own.record.mapped()
               : nullptr;
  }

  bool has_passed(const Signal& signal) const {
    if (signal.fence != VK_NULL_HANDLE) return vkGetFenceStatus(vulkan_.device, signal.fence) == VK_SUCCESS;
    std::uint64_t value = 0;
    if (signal.timeline != VK_NULL_HANDLE)
      check_vulkan(vkGetSemaphoreCounterValue(vulkan_.device, signal.timeline, &value),
                   "look at the frame's semaphore");
    return value >= signal.value;
  }

  VulkanDevice vulkan_;
  bool imports_;
  VulkanBuffer voxels_;
  VulkanBuffer table_{vulkan_, table_bytes(), Place::device};
  VulkanBuffer record_{vulkan_, kRecordBytes, Place::device};
  VulkanBuffer head_{vulkan_, kPagesOffset, Place::host};
  std::array<Buffers, kTurns> buffers_;
  VkCommandBuffer commands_ = VK_NULL_HANDLE;
  Signal signal_;
};

std::unique_ptr<Pager> make_table(const Volume& volume, const VulkanDevice& vulkan,
                                  const VulkanOptions& options) {
  const DaemonInfo& daemon = Pager::link_of(volume).daemon();
  if (rank_of(vulkan.physical, daemon) == 0)
    throw Error(ErrorCode::device, "the Vulkan device is not " + wanted_device(daemon));
  if (is_on_gpu(daemon) && vkGetDeviceProcAddr(vulkan.device, "vkGetMemoryFdKHR") == nullptr)
    throw Error(ErrorCode::device,
                "the Vulkan device was created without " VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME);
  return std::make_unique<VulkanTable>(
      volume, vulkan, is_on_gpu(daemon) ? 0 : cells_in(options.atlas_bytes, cell_bytes_of(volume), volume));
}

}  // namespace

VkPhysicalDevice vulkan_device_for(VkInstance instance, const DaemonInfo& daemon) {
  std::uint32_t count = 0;
  check_vulkan(vkEnumeratePhysicalDevices(instance, &count, nullptr), "list Vulkan's devices");
  std::vector<VkPhysicalDevice> devices(count);
  check_vulkan(vkEnumeratePhysicalDevices(instance, &count, devices.data()), "list Vulkan's devices");
  const auto best =
      std::ranges::max_element(devices, {}, [&](VkPhysicalDevice each) { return rank_of(each, daemon); });
  if (best == devices.end() || rank_of(*best, daemon) == 0)
    throw Error(ErrorCode::device, "Vulkan has no device that is " + wanted_device(daemon));
  return *best;
}

std::vector<const char*> vulkan_extensions_for(const DaemonInfo& daemon) {
  if (!is_on_gpu(daemon)) return {};
  return {VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME};
}

VulkanView::VulkanView(const Volume& volume, VkPhysicalDevice physical, VkDevice device,
                       const VulkanOptions& options)
    : BasicView(make_table(volume, {physical, device}, options)) {}

VkDeviceAddress VulkanView::begin_frame(VkCommandBuffer commands) {
  return static_cast<VulkanTable&>(*pager_).begin(commands);
}

void VulkanView::end_frame(VkCommandBuffer commands, VkFence fence) {
  static_cast<VulkanTable&>(*pager_).end(commands, {.fence = fence});
}

void VulkanView::end_frame(VkCommandBuffer commands, VkSemaphore timeline, std::uint64_t value) {
  static_cast<VulkanTable&>(*pager_).end(commands, {.timeline = timeline, .value = value});
}

}  // namespace brickcache
