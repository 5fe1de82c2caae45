#include <fmt/format.h>

#include <filesystem>

#include "client/brickcache.h"
#include "client/link/daemon_link.h"
#include "client/link/naming.h"
#include "client/volume_state.h"
#include "util/os/unix_socket.h"

namespace brickcache {

Client::Client(const std::string& socket)
    : link_(std::make_shared<DaemonLink>(resolve_socket_path(socket))) {}

const DaemonInfo& Client::daemon() const {
  return link_->daemon();
}

Volume Client::open(VolumeSpec spec, const std::function<void(std::uint64_t)>& progress) const {
  return open_as_of(std::move(spec), {}, progress);
}

Volume Client::reopen(VolumeSpec spec, const VolumeVersion& version) const {
  return open_as_of(std::move(spec), version, {});
}

Volume Client::open_as_of(VolumeSpec spec, const VolumeVersion& version,
                          const std::function<void(std::uint64_t)>& progress) const {
  spec.path = name_for_daemon(spec.path);
  const Caller caller = Caller::naming(spec.path, link_->namespaces());
  DaemonLink::Inbox inbox(*link_);
  wire::OpenT order = to_wire(spec);
  order.fingerprint = version.fingerprint;
  order.as_of_ns = version.as_of_ns;
  order.caller = to_wire(caller);
  link_->send(encode(inbox.id(), order));
  Frame reply = inbox.expect();
  for (; flatbuffers::GetRoot<wire::Message>(reply.data())->body_type() == wire::Body::Progress;
       reply = inbox.expect()) {
    if (progress) progress(DaemonLink::reply_in<wire::ProgressT>(reply).bytes_to_read);
  }
  wire::OpenedT opened;
  try {
    opened = DaemonLink::reply_in<wire::OpenedT>(reply);
  } catch (const Error& refusal) {
    throw explained(refusal, spec.path, caller);
  }
  const auto close = [link = link_.get()](std::uint64_t handle) {
    wire::CloseT message;
    message.volume = handle;
    link->tell(message);
  };
  Volume volume(
      std::make_shared<Volume::State>(Volume::State{link_, {opened.volume, close}, from_wire(opened)}));
  require_same_files(from_wire(opened.files), opened.spec ? opened.spec->path : "");
  return volume;
}

std::vector<std::string> Client::arrays(const std::string& path) const {
  wire::ListT order;
  order.path = name_for_daemon(path);
  order.caller = to_wire(Caller::naming(order.path, link_->namespaces()));
  const auto listed = link_->ask<wire::ListedT>(order);
  require_same_files(from_wire(listed.files));
  return listed.arrays;
}

void Client::set_interactive(bool interactive) const {
  link_->set_interactive(interactive);
}

std::string Client::stats_json(bool with_volumes) const {
  wire::GetStatsT message;
  message.with_volumes = with_volumes;
  return link_->ask<wire::StatsT>(message).json;
}

Evicted Client::evict(const std::string& path, bool gpu_only) const {
  wire::EvictT message;
  // The daemon knows files by their real paths, and this one may be gone.
  std::error_code unresolved;
  if (!path.empty()) message.path = name_for_daemon(path);
  if (const std::string real = std::filesystem::weakly_canonical(message.path, unresolved);
      !path.empty() && !is_url(path) && !unresolved)
    message.path = real;
  message.gpu_only = gpu_only;
  const auto evicted = link_->ask<wire::EvictedT>(message);
  return {evicted.gpu_bytes, evicted.host_bytes, evicted.held_bricks};
}

const VolumeInfo& Volume::info() const {
  return state_->info;
}

BrickBox Volume::bricks(std::uint16_t level) const {
  const std::vector<LevelInfo>& levels = state_->info.levels;
  if (level >= levels.size()) {
    throw Error(ErrorCode::bad_request,
                fmt::format("there is no level {}: the last is {}", level, levels.size() - 1));
  }
  return state_->link->daemon().brick.covering(levels[level].box());
}

Preview Volume::preview() const {
  wire::GetPreviewT message;
  message.volume = state_->handle.get();
  return from_wire(state_->link->ask<wire::PreviewT>(message));
}

std::uint64_t Volume::bytes_to_derive() const {
  wire::GetProgressT message;
  message.volume = state_->handle.get();
  return state_->link->ask<wire::ProgressT>(message).bytes_to_read;
}

Batch Volume::submit(std::span<const BrickRequest> requests, Target target, Batch::Terms terms,
                     const BatchOptions& options) const {
  return {state_->link, state_->handle.get(), width_of(state_->info.type), requests, target, terms, options};
}

std::vector<Lease> Volume::acquire(std::span<const BrickRequest> requests,
                                   const BatchOptions& options) const {
  std::vector<Lease> leases(requests.size());
  for (Batch batch = submit(requests, Target::lease, Batch::Terms::all_or_nothing, options); !batch.done();) {
    for (BrickResult& result : batch.wait()) {
      if (result.error) throw Error(*result.error);
      leases[result.index] = std::move(result.lease);
    }
  }
  return leases;
}

Lease Volume::acquire(const BrickRequest& request, const BatchOptions& options) const {
  return std::move(acquire({&request, 1}, options).front());
}

Batch Volume::acquire_async(std::span<const BrickRequest> requests, const BatchOptions& options) const {
  return submit(requests, Target::lease, Batch::Terms::each_alone, options);
}

Batch Volume::preload(std::span<const BrickRequest> requests, Target target,
                      const BatchOptions& options) const {
  if (target == Target::lease)
    throw Error(ErrorCode::bad_request, "a preload goes to the GPU or to the host");
  return submit(requests, target, Batch::Terms::each_alone, options);
}

}  // namespace brickcache
