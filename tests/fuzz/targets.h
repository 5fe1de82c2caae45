// What the fuzzer calls. Each takes any bytes, and may end only by returning or by throwing `Error`.
#pragma once

#include <string>
#include <string_view>

namespace brickcache::fuzz {

/// Files, each after a line with its name, with "\n@@@" between them. The first is opened and read.
void read_files(std::string_view input);

/// A byte that chooses a decoder, its settings, and the stream.
void decode_chunk(std::string_view input);

/// An entry of the cache folder, without its checksum.
void load_cache_entry(std::string_view input);

/// What a client sends to a daemon: whole frames, or short codes for sound messages.
void talk_to_daemon(std::string_view input);

/// A byte that chooses a message of the daemon or of a reader, and the bits to flip in it.
void decode_reply(std::string_view input);

/// What people type: a byte that chooses the parser, then the text.
void parse_text(std::string_view input);

/// A folder of this process's own, in memory.
const std::string& scratch_folder();

}  // namespace brickcache::fuzz
