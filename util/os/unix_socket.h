// Finding the daemon's socket, knowing who is at its other end, and passing a descriptor over it.
#pragma once

#include <sys/socket.h>

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <span>
#include <string>

#include "util/os/descriptor.h"

namespace brickcache {

/// The per-user folder of the default socket.
std::filesystem::path default_socket_folder();

/// `chosen` if it is not empty, else $BRICKCACHE_SOCKET, else the per-user default.
std::string resolve_socket_path(const std::string& chosen);

/// If the socket is in the default folder, makes that. It may be in /tmp, where anyone could have made it
/// first.
void prepare_socket_folder(const std::string& socket_path);

/// After this, a listener counts as stopped.
inline constexpr std::chrono::seconds kSilenceTimeout{20};

/// An empty descriptor, with errno set, if nothing accepts connections at `path`. Connecting and sending fail
/// with EAGAIN after `kSilenceTimeout`.
Descriptor connect_to(const std::string& path);

/// Listens on a new socket file that only this user can connect to.
Descriptor listen_at(const std::string& path);

ucred peer_credentials(int socket);

/// Sends all of `bytes`, with `attached` if it is not -1. False, with errno set, on failure.
bool send_all(int socket, std::span<const std::byte> bytes, int attached = -1);

/// One `recv`, with its result. A descriptor that came with the bytes is put in `attached`.
ssize_t receive_some(int socket, std::span<std::byte> into, Descriptor& attached);

}  // namespace brickcache
