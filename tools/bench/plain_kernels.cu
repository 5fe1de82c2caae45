// The marcher of `brickcache render`, without the page table.
#include "tools/bench/plain_field.h"
#include "tools/render/march_kernel.cuh"

using namespace brickcache;

BRICKCACHE_KERNEL(array, std::uint16_t, WholeField<ArraySampler>)
BRICKCACHE_KERNEL(texture, std::uint16_t, WholeField<TextureSampler>)
