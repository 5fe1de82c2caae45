// The life of a reader process.
#pragma once

namespace brickcache {

bool is_reader_call(int argc, char** argv);

/// Serves tasks until the daemon closes the socket.
int reader_main(char** argv);

}  // namespace brickcache
