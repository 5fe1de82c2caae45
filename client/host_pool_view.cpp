#include <algorithm>

#include "client/pool_view.h"

namespace brickcache {
namespace {

class HostPoolView final : public PoolView {
 public:
  explicit HostPoolView(const Descriptor& pool) : mapping_(pool, Mapping::Access::read) {}

  const void* address(std::uint64_t offset) const override { return mapping_.data() + offset; }

  void copy_to_host(std::uint64_t offset, std::span<std::byte> out) const override {
    std::ranges::copy(mapping_.bytes().subspan(offset, out.size()), out.begin());
  }

  Fence fence(CUstream_st* /*stream*/) const override { return {}; }
  bool drain() const noexcept override { return true; }

 private:
  Mapping mapping_;
};

}  // namespace

std::unique_ptr<PoolView> map_host_pool(const Descriptor& pool) {
  return std::make_unique<HostPoolView>(pool);
}

}  // namespace brickcache
