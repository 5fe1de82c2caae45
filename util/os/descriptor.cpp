#include "util/os/descriptor.h"

#include <unistd.h>

namespace brickcache {

Descriptor::~Descriptor() {
  if (fd_ >= 0) ::close(fd_);
}

}  // namespace brickcache
