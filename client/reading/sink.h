// Where the pieces of a read go.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "client/pool/pieces.h"
#include "util/os/thread_team.h"

namespace brickcache {

/// Returns when it has done with the pieces' arrays, which are in host memory. Where two calls write the same
/// voxels, the later one stands.
using Sink = std::function<void(std::span<const FoundPiece>)>;

/// Splits and groups the pieces into tasks for a team. A task has `most_bytes` at most, with some padding
/// after each piece, and no axis of a piece is longer than `kMaxTaskAxis`.
void run_in_tasks(ThreadTeam& team, std::span<const FoundPiece> pieces, const PieceLayout& layout,
                  std::int64_t least_bytes, std::int64_t most_bytes, const Sink& task);

inline constexpr std::int64_t kMaxTaskAxis = 32768;
inline constexpr std::int64_t kPiecePaddingBytes = 64;

void copy_to_host(ThreadTeam& team, std::span<const FoundPiece> pieces, const PieceLayout& layout,
                  std::byte* out);

/// Threads that copy into fresh memory would each clear the same huge page. This has each page cleared once.
void prepare_output(ThreadTeam& team, std::span<std::byte> out);

}  // namespace brickcache
