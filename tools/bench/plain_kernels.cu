// The marcher of `brickcache render`, without the page table.
#include "tools/bench/plain_field.h"
#include "tools/render/march_kernel.cuh"

using namespace brickcache;

BRICKCACHE_KERNEL(array, std::uint16_t, WholeField<ArraySampler>, in_slots, composite, 6)
BRICKCACHE_KERNEL(texture, std::uint16_t, WholeField<TextureSampler>, in_atlas, composite, 8)
