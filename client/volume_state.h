#pragma once

#include "client/brickcache.h"
#include "util/handle.h"

namespace brickcache {

struct Volume::State {
  std::shared_ptr<DaemonLink> link;
  Handle<std::uint64_t> handle;
  VolumeInfo info;
};

}  // namespace brickcache
