#pragma once

// For loops that the compiler vectorises: it builds them for AVX2 too, and the loader picks. The baseline of
// x86-64 has no minimum or maximum of most integer types.
#if defined(__x86_64__) && !defined(__clang__)
#define BRICKCACHE_VECTORISED [[gnu::target_clones("avx2", "default")]]
#else
#define BRICKCACHE_VECTORISED
#endif
