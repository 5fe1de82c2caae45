#include "server/connection.h"

#include <spdlog/spdlog.h>

#include "proto/byte_size.h"
#include "proto/wire.h"
#include "util/os/unix_socket.h"

namespace brickcache {
namespace {

constexpr std::size_t kMuchBufferedBytes = 512 * kKiB;
// Several times what the answers to all of a client's open batches come to.
constexpr std::size_t kMaxUnsentBytes = 64 * kMiB;
// The rest of a message has room for a whole batch's grants and indices.
constexpr std::size_t kMaxRefusalsInMessage = kMaxMessageBytes / 4 / kMaxErrorBytes;

}  // namespace

Error out_of_descriptors() {
  return {ErrorCode::system,
          "the daemon is out of file descriptors: end some clients, or raise its limit (ulimit -Hn, or "
          "LimitNOFILE in its unit)"};
}

Connection::Connection(boost::asio::io_context& io, Descriptor socket, pid_t pid, Engine& engine)
    : engine_(engine),
      pid_(pid),
      channel_(std::make_shared<Channel>(io, std::move(socket))),
      id_(engine.add_client(pid)) {}

void Connection::start(std::function<void()> ended, std::function<void()> swollen) {
  swollen_ = std::move(swollen);
  channel_->start({.frame = [this](Payload payload) { on_frame(payload); },
                   .drained =
                       [this] {
                         engine_.advance();
                         if (buffered_bytes() > kMuchBufferedBytes) swollen_();
                       },
                   .broken = [this](const Error& error) { drop(error); },
                   .closed =
                       [this, ended = std::move(ended)] {
                         served_ = false;
                         engine_.remove_client(id_);
                         ended();
                       }});
}

void Connection::refuse(std::uint64_t id, const Error& why) {
  engine_.measures().count(why);
  channel_->send(encode(id, to_wire(why)));
}

// The leases stay until the client's end closes: its kernels may still be reading them.
void Connection::drop(const Error& why) {
  spdlog::warn("no longer serving process {}: {}. Its leases last until it ends or disconnects", pid_,
               why.what());
  refuse(0, why);
  served_ = false;
  engine_.stop_serving(id_);
  volumes_.clear();
}

void Connection::on_frame(Payload payload) {
  if (channel_->unsent_bytes() > kMaxUnsentBytes) {
    throw Error(ErrorCode::over_limit,
                "the client has left " + size_text(kMaxUnsentBytes) + " of replies unread");
  }
  const auto& message = verified<wire::Message>(payload);
  if (!greeted_) {
    greet(message);
    return;
  }
  try {
    dispatch(message);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::protocol) throw;
    refuse(message.id(), error);
  }
}

void Connection::greet(const wire::Message& message) {
  const std::uint32_t version = body_of<wire::HelloT>(message).version;
  if (version != kProtocolVersion) {
    throw Error(ErrorCode::protocol,
                fmt::format("the client speaks protocol {} and the daemon {}: use the same release for both",
                            version, kProtocolVersion));
  }
  wire::WelcomeT welcome = to_wire(engine_.info());
  const Namespaces namespaces = Namespaces::of_this_thread();
  welcome.mounts = namespaces.mounts;
  welcome.network = namespaces.network;
  welcome.seals_offset = engine_.plan().seals_offset();
  welcome.seal_span_bytes = engine_.plan().seal_span_bytes();
  welcome.first_device_place = engine_.plan().first_device_place();
  welcome.device_tiles_offset = engine_.plan().device_tiles.offset;
  channel_->send_with_descriptor(encode(message.id(), welcome), engine_.pool_descriptor());
  channel_->send_with_descriptor(encode(message.id(), wire::DoneT()), engine_.arena_descriptor());
  greeted_ = true;
}

void Connection::dispatch(const wire::Message& message) {
  if (message.id() == 0) throw Error(ErrorCode::protocol, "a message has the id 0, which is the daemon's");
  switch (message.body_type()) {
    case wire::Body::Open:
      open(message);
      break;
    case wire::Body::Close: {
      const std::uint64_t handle = body_of<wire::CloseT>(message).volume;
      volume(handle);
      volumes_.erase(handle);
      break;
    }
    case wire::Body::Acquire:
      acquire(message);
      break;
    case wire::Body::LookUp:
      look_up(message);
      break;
    case wire::Body::Cancel:
      engine_.scheduler().cancel(id_, BatchId{message.id()}, body_of<wire::CancelT>(message).indices);
      break;
    case wire::Body::GetPreview:
      preview(message);
      break;
    case wire::Body::GetProgress: {
      engine_.advance();
      wire::ProgressT progress;
      progress.bytes_to_read = engine_.scheduler().bytes_to_read(
          volume(body_of<wire::GetProgressT>(message).volume).entry->stored.back()->id);
      channel_->send(encode(message.id(), progress));
      break;
    }
    case wire::Body::Release:
      release(message);
      break;
    case wire::Body::SetInteractive:
      engine_.scheduler().set_interactive(id_, body_of<wire::SetInteractiveT>(message).interactive);
      channel_->send(encode(message.id(), wire::DoneT()));
      break;
    case wire::Body::GetStats: {
      // So that the figures include what this client has just sent.
      engine_.advance();
      wire::StatsT stats;
      stats.json = stats_json(engine_.snapshot(body_of<wire::GetStatsT>(message).with_volumes), Names::shown);
      channel_->send(encode(message.id(), stats));
      break;
    }
    case wire::Body::List:
      list(message);
      break;
    case wire::Body::Borrow:
      borrow(message);
      break;
    case wire::Body::Return:
      take_back(message);
      break;
    case wire::Body::Evict:
      evict(message);
      break;
    case wire::Body::Ping:
      channel_->send(encode(message.id(), wire::DoneT()));
      break;
    default:
      throw Error(ErrorCode::bad_request, "the daemon does not take this kind of message");
  }
}

void Connection::open(const wire::Message& message) {
  if (volumes_.size() + opening_ >= kMaxOpenVolumes) {
    throw Error(ErrorCode::over_limit, fmt::format("a client may have {} volumes open", kMaxOpenVolumes));
  }
  const auto order = body_of<wire::OpenT>(message);
  const VolumeSpec spec = from_wire(order);
  const VolumeVersion earlier{order.fingerprint, order.as_of_ns};
  const auto reply = [weak = weak_from_this(), id = message.id(), asks_labels = spec.labels, earlier,
                      began = std::chrono::steady_clock::now()](const SharedEntry& entry,
                                                                const SharedError& error,
                                                                const std::vector<FileIdentity>& files) {
    const auto self = weak.lock();
    if (!self || !self->served_) return;
    --self->opening_;
    self->engine_.measures().opens.add(std::chrono::steady_clock::now() - began);
    if (error) return self->refuse(id, *error);
    const bool again = !earlier.fingerprint.empty();
    if (again && earlier.fingerprint != entry->info.version.fingerprint)
      return self->refuse(id, changed_since_open(entry->info.spec.path));
    wire::OpenedT opened = to_wire(entry->info);
    opened.as_of_ns = again ? std::min(earlier.as_of_ns, entry->as_of_ns) : entry->as_of_ns;
    opened.volume = self->next_handle_++;
    const bool labels = asks_labels || entry->info.spec.labels;
    opened.spec->labels = labels;
    opened.files = to_wire(files);
    self->volumes_.emplace(opened.volume, OpenVolume{entry, labels, opened.as_of_ns, count_handle(*entry)});
    self->channel_->send(encode(id, opened));
  };
  const SourceRef wanted = Catalog::source_for(spec, from_wire(order.caller), earlier);
  if (const SharedEntry known = engine_.catalog().take_up(wanted, earlier)) {
    ++opening_;
    return reply(known, nullptr, {});
  }
  engine_.catalog().open(id_, wanted, earlier.fingerprint.empty() ? INT64_MAX : earlier.as_of_ns, reply,
                         [weak = weak_from_this(), id = message.id()](std::uint64_t bytes_left) {
                           wire::ProgressT progress;
                           progress.bytes_to_read = bytes_left;
                           if (const auto self = weak.lock()) self->channel_->send(encode(id, progress));
                         });
  ++opening_;
}

/// For a reader's task that counts in `opening_`.
ReaderPool::Done Connection::reply_when_done(std::uint64_t id,
                                             Frame (*encode_reply)(std::uint64_t, ReaderOutcome&)) {
  return [weak = weak_from_this(), id, encode_reply](ReaderOutcome outcome) {
    const auto self = weak.lock();
    if (!self || !self->served_) return;
    --self->opening_;
    const SharedError error = outcome.error();
    error ? self->refuse(id, *error) : self->channel_->send(encode_reply(id, outcome));
  };
}

void Connection::preview(const wire::Message& message) {
  const SharedLevel& stored = volume(body_of<wire::GetPreviewT>(message).volume).entry->stored[0];
  if (opening_ >= kMaxOpenVolumes) throw Error(ErrorCode::over_limit, "too many previews are on their way");
  engine_.preview(id_, stored, reply_when_done(message.id(), [](std::uint64_t id, ReaderOutcome& outcome) {
                    return encode(id, to_wire(std::get<Preview>(outcome.body)));
                  }));
  ++opening_;
}

void Connection::list(const wire::Message& message) {
  if (opening_ >= kMaxOpenVolumes) throw Error(ErrorCode::over_limit, "too many listings are on their way");
  const auto order = body_of<wire::ListT>(message);
  engine_.catalog().list(id_, Catalog::source_for({order.path}, from_wire(order.caller), {}),
                         reply_when_done(message.id(), [](std::uint64_t id, ReaderOutcome& outcome) {
                           wire::ListedT listed;
                           listed.arrays = std::move(std::get<ReaderOutcome::Listed>(outcome.body).arrays);
                           listed.files = to_wire(outcome.files);
                           return encode(id, listed);
                         }));
  ++opening_;
}

const Connection::OpenVolume& Connection::volume(std::uint64_t handle) const {
  const auto found = volumes_.find(handle);
  if (found == volumes_.end())
    throw Error(ErrorCode::bad_request, fmt::format("volume {} is not open", handle));
  return found->second;
}

const Connection::OpenVolume& Connection::unchanged_volume(std::uint64_t handle) const {
  const OpenVolume& open = volume(handle);
  if (open.as_of_ns < open.entry->used->newest_ns()) throw changed_since_open(open.entry->info.spec.path);
  return open;
}

void Connection::look_up(const wire::Message& message) {
  const auto began = std::chrono::steady_clock::now();
  const auto order = body_of<wire::LookUpT>(message);
  std::vector<LookUps::Wanted> boxes;
  boxes.reserve(order.boxes.size());
  for (const wire::Bricks& box : order.boxes) {
    const OpenVolume& open = unchanged_volume(box.volume());
    const std::vector<SharedLevel>& levels = open.entry->pyramids.at(open.labels);
    if (box.level() >= levels.size())
      throw Error(ErrorCode::bad_request, "there is no such level to look in");
    const BrickCoord first{box.z(), box.y(), box.x()};
    boxes.push_back(
        {levels[box.level()].get(), {first, first + BrickCoord{box.planes(), box.rows(), box.columns()}}});
  }
  LookUps::Found found = engine_.scheduler().look_up(id_, boxes);
  const std::size_t count = found.offsets.size();
  wire::FoundT reply;
  reply.lease = static_cast<std::uint64_t>(found.lease);
  reply.offsets = std::move(found.offsets);
  reply.crowded = found.crowded;
  channel_->send(encode(message.id(), reply));
  engine_.measures().grants.add(std::chrono::steady_clock::now() - began, count);
}

BatchOrder Connection::order_on(std::uint64_t handle, std::uint32_t timeout_ms) const {
  const auto& [entry, labels, as_of_ns, counted] = unchanged_volume(handle);
  BatchOrder order;
  order.levels = entry->pyramids.at(labels);
  order.submitted = std::chrono::steady_clock::now();
  order.deadline = order.submitted + std::chrono::milliseconds(timeout_ms);
  order.as_of_ns = as_of_ns;
  return order;
}

void Connection::borrow(const wire::Message& message) {
  const auto borrow = body_of<wire::BorrowT>(message);
  BatchOrder order = order_on(borrow.volume, borrow.timeout_ms);
  if (borrow.level >= order.levels.size() || borrow.boxes.size() > kMaxBorrowedBoxes)
    throw Error(ErrorCode::bad_request, "there is no such level to borrow from, or there are too many boxes");
  order.levels = {SharedLevel(order.levels[borrow.level])};
  if (borrow.tile) order.tile = from_wire(*borrow.tile);
  order.for_device = borrow.for_device;
  order.boxes.reserve(borrow.boxes.size());
  for (const wire::Box& box : borrow.boxes) order.boxes.push_back(from_wire(box));
  engine_.scheduler().submit(id_, BatchId{message.id()}, std::move(order));
  // A read of tiles learns by itself which are empty, sooner than a list of all of them could be had.
  if (!borrow.tile) engine_.catalog().survey_once(*volume(borrow.volume).entry);
}

void Connection::take_back(const wire::Message& message) {
  const auto back = body_of<wire::ReturnT>(message);
  std::vector<SealChange> used;
  used.reserve(back.used.size());
  for (const wire::Place& place : back.used) used.push_back({place.offset(), place.seal()});
  engine_.scheduler().take_back(id_, back.loans, used);
}

void Connection::acquire(const wire::Message& message) {
  const auto acquire = body_of<wire::AcquireT>(message);
  if (acquire.target > static_cast<std::uint8_t>(Target::host)) {
    throw Error(ErrorCode::bad_request, fmt::format("there is no target {}", acquire.target));
  }
  BatchOrder order = order_on(acquire.volume, acquire.timeout_ms);
  order.target = static_cast<Target>(acquire.target);
  order.bulk = acquire.bulk;
  order.all_or_nothing = acquire.all_or_nothing;
  order.opportunistic = acquire.opportunistic;
  order.wait_for_slots = acquire.wait_for_slots;
  if (acquire.visible) order.visible = from_wire(*acquire.visible);
  order.wants.reserve(acquire.wants.size());
  for (const wire::Want& want : acquire.wants)
    order.wants.push_back({NodeId(want.node()), want.level(), want.priority()});
  engine_.scheduler().submit(id_, BatchId{message.id()}, std::move(order));
  if (!acquire.opportunistic) engine_.catalog().survey_once(*volume(acquire.volume).entry);
}

void Connection::release(const wire::Message& message) {
  const std::size_t unknown = engine_.scheduler().release(id_, body_of<wire::ReleaseT>(message).leases);
  if (unknown > 0) {
    throw Error(ErrorCode::bad_request,
                fmt::format("{} of the released leases were not this client's", unknown));
  }
}

void Connection::evict(const wire::Message& message) {
  const auto order = body_of<wire::EvictT>(message);
  const Evicted evicted = engine_.evict(order.path, order.gpu_only);
  wire::EvictedT reply;
  reply.gpu_bytes = evicted.gpu_bytes;
  reply.host_bytes = evicted.host_bytes;
  reply.held_bricks = evicted.held_bricks;
  channel_->send(encode(message.id(), reply));
}

void Connection::send(const Reply& reply) {
  if (!served_) return;
  const auto id = static_cast<std::uint64_t>(reply.batch);
  wire::AnswersT message;
  const Error* last_error = nullptr;
  std::uint64_t grants = 0;
  for (const Answer& answer : reply.answers) {
    if (const auto& loan = answer.loan) {
      message.loans.emplace_back(static_cast<std::uint64_t>(loan->id), wire::Place(answer.offset, loan->seal),
                                 to_wire(loan->array), answer.index, answer.zero, answer.skipped,
                                 loan->damaged);
      continue;
    }
    if (!answer.error) {
      message.grants.emplace_back(static_cast<std::uint64_t>(answer.lease), answer.offset, answer.index,
                                  answer.zero, answer.skipped, to_wire(answer.range));
      ++grants;
      continue;
    }
    engine_.measures().count(*answer.error);
    if (std::exchange(last_error, answer.error.get()) != answer.error.get()) {
      if (message.refusals.size() == kMaxRefusalsInMessage)
        channel_->send(encode(id, std::exchange(message, {})));
      message.refusals.push_back(std::make_unique<wire::RefusalT>());
      message.refusals.back()->failure = std::make_unique<wire::FailureT>(to_wire(*answer.error));
    }
    message.refusals.back()->indices.push_back(answer.index);
  }
  channel_->send(encode(id, message));
  engine_.measures().grants.add(std::chrono::steady_clock::now() - reply.submitted, grants);
  if (buffered_bytes() > kMuchBufferedBytes) swollen_();
}

}  // namespace brickcache
