#include "proto/wire.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <tuple>

namespace brickcache {

Frame make_frame(const flatbuffers::FlatBufferBuilder& finished) {
  return make_frame(std::as_bytes(std::span(finished.GetBufferPointer(), finished.GetSize())));
}

bool wire::is_aligned(const Opened* opened) {
  return opened == nullptr || lists_are_aligned(opened->spec()->shape(), opened->spacing(), opened->levels(),
                                                opened->transform(), opened->missing_value());
}

bool wire::is_aligned(const Message* message) {
  if (const Acquire* acquire = message->body_as_Acquire()) return lists_are_aligned(acquire->wants());
  if (const Answers* answers = message->body_as_Answers())
    return lists_are_aligned(answers->grants(), answers->loans());
  if (const LookUp* look_up = message->body_as_LookUp()) return lists_are_aligned(look_up->boxes());
  if (const Found* found = message->body_as_Found()) return lists_are_aligned(found->offsets());
  if (const Release* release = message->body_as_Release()) return lists_are_aligned(release->leases());
  if (const Open* open = message->body_as_Open()) return lists_are_aligned(open->shape());
  if (const Borrow* borrow = message->body_as_Borrow()) return lists_are_aligned(borrow->boxes());
  if (const Return* back = message->body_as_Return()) return lists_are_aligned(back->loans(), back->used());
  return is_aligned(message->body_as_Opened());
}

wire::Coord to_wire(VoxelCoord coord) {
  return {coord.z, coord.y, coord.x};
}

VoxelCoord from_wire(const wire::Coord& coord) {
  return {coord.z(), coord.y(), coord.x()};
}

wire::Box to_wire(const VoxelBox& box) {
  return {to_wire(box.lo), to_wire(box.hi)};
}

VoxelBox from_wire(const wire::Box& box) {
  return {from_wire(box.lo()), from_wire(box.hi())};
}

wire::Range to_wire(ValueRange range) {
  return {range.lo, range.hi};
}

ValueRange from_wire(const wire::Range& range) {
  return {range.lo(), range.hi()};
}

wire::PreviewT to_wire(const Preview& preview) {
  wire::PreviewT packed;
  packed.shape = std::make_unique<wire::Coord>(to_wire(preview.shape));
  packed.values = preview.values;
  return packed;
}

Preview from_wire(const wire::PreviewT& preview) {
  return {from_wire(*preview.shape), preview.values};
}

wire::FailureT to_wire(const Error& error) {
  wire::FailureT failure;
  failure.code = static_cast<std::uint8_t>(error.code());
  failure.message = std::string_view(error.what()).substr(0, kMaxErrorBytes);
  return failure;
}

Error from_wire(const wire::FailureT& failure) {
  return {static_cast<ErrorCode>(failure.code), failure.message};
}

wire::OpenT to_wire(const VolumeSpec& spec) {
  wire::OpenT open;
  open.path = spec.path;
  open.array = spec.array;
  open.axes = spec.axes;
  open.time = spec.time;
  open.channel = spec.channel;
  open.labels = spec.labels;
  open.shape = spec.shape;
  open.dtype = spec.dtype;
  open.close_gaps = spec.close_gaps;
  if (spec.offset) open.offset = static_cast<std::int64_t>(std::min<std::uint64_t>(*spec.offset, INT64_MAX));
  return open;
}

VolumeSpec from_wire(const wire::OpenT& open) {
  return {open.path,
          open.array,
          open.axes,
          open.time,
          open.channel,
          open.labels,
          open.shape,
          open.dtype,
          open.offset < 0 ? std::nullopt : std::optional<std::uint64_t>(open.offset),
          open.close_gaps};
}

wire::OpenedT to_wire(const VolumeInfo& info) {
  wire::OpenedT opened;
  opened.spec = std::make_unique<wire::OpenT>(to_wire(info.spec));
  opened.type = static_cast<std::uint8_t>(info.type);
  opened.time_points = info.time_points;
  opened.channels = info.channels;
  if (info.spacing) opened.spacing.assign(info.spacing->begin(), info.spacing->end());
  opened.spacing_unit = info.spacing_unit;
  opened.codec = info.codec;
  opened.format = info.format;
  opened.fingerprint = info.version.fingerprint;
  opened.as_of_ns = info.version.as_of_ns;
  opened.world = info.world;
  opened.note = info.note;
  // Within a message's limit, whatever the file has.
  for (const std::string& name : info.arrays) {
    if (opened.arrays.size() < 256) opened.arrays.push_back(name.substr(0, kMaxNameBytes));
  }
  opened.axis_names = info.axis_names;
  for (const ChannelLook& look : info.channel_looks) {
    wire::ChannelLookT& added = *opened.channel_looks.emplace_back(std::make_unique<wire::ChannelLookT>());
    added.name = look.name;
    if (look.color) added.color = static_cast<std::int32_t>(*look.color);
  }
  if (const auto& transform = info.transform) {
    for (const auto& row : *transform)
      opened.transform.insert(opened.transform.end(), row.begin(), row.end());
  }
  opened.value_scale = info.value_scale;
  opened.value_offset = info.value_offset;
  if (!std::isnan(info.missing_value)) opened.missing_value = {info.missing_value, info.other_missing_value};
  for (const LevelInfo& level : info.levels) {
    opened.levels.emplace_back(
        to_wire(level.shape), to_wire(level.chunk.value_or(VoxelCoord{})), level.chunk_bytes,
        std::make_from_tuple<wire::Triple>(level.scale), std::make_from_tuple<wire::Triple>(level.offset),
        level.derived, level.block_edge_bricks, level.gpu_capacity_bricks, level.host_capacity_bricks,
        level.quota_bricks, wire::Coord(level.sweep_column.z, level.sweep_column.y, level.sweep_column.x),
        to_wire(level.section.value_or(VoxelCoord{})));
  }
  return opened;
}

VolumeInfo from_wire(const wire::OpenedT& opened) {
  if (opened.type >= kVoxelTypes.size() || opened.levels.empty()) {
    throw Error(ErrorCode::protocol, "the peer described a volume that cannot exist");
  }
  VolumeInfo info;
  info.spec = from_wire(*opened.spec);
  info.type = static_cast<VoxelType>(opened.type);
  info.time_points = opened.time_points;
  info.channels = opened.channels;
  if (opened.spacing.size() == kAxes) std::ranges::copy(opened.spacing, info.spacing.emplace().begin());
  info.spacing_unit = opened.spacing_unit;
  info.codec = opened.codec;
  info.format = opened.format;
  info.version = {opened.fingerprint, opened.as_of_ns};
  info.world = opened.world;
  info.note = opened.note;
  info.arrays = opened.arrays;
  info.axis_names = opened.axis_names;
  for (const auto& look : opened.channel_looks)
    info.channel_looks.push_back(
        {look->name, look->color < 0 ? std::nullopt : std::optional<std::uint32_t>(look->color)});
  if (opened.transform.size() * sizeof(double) == sizeof(Transform))
    std::memcpy(info.transform.emplace().data(), opened.transform.data(), sizeof(Transform));
  info.value_scale = opened.value_scale;
  info.value_offset = opened.value_offset;
  if (opened.missing_value.size() == 2) {
    info.missing_value = opened.missing_value[0];
    info.other_missing_value = opened.missing_value[1];
  }
  const auto numbers = [](const wire::Triple& triple) {
    return std::array{triple.z(), triple.y(), triple.x()};
  };
  for (const wire::Level& level : opened.levels) {
    const auto unless_zero = [](const wire::Coord& shape) {
      return from_wire(shape) == VoxelCoord{} ? std::nullopt : std::optional(from_wire(shape));
    };
    info.levels.push_back({from_wire(level.shape()),
                           unless_zero(level.chunk()),
                           level.chunk_bytes(),
                           numbers(level.scale()),
                           numbers(level.offset()),
                           level.derived(),
                           level.block_edge_bricks(),
                           level.gpu_capacity_bricks(),
                           level.host_capacity_bricks(),
                           level.quota_bricks(),
                           {level.sweep_column().z(), level.sweep_column().y(), level.sweep_column().x()},
                           unless_zero(level.section())});
  }
  return info;
}

wire::WelcomeT to_wire(const DaemonInfo& info) {
  wire::WelcomeT welcome;
  welcome.version = kProtocolVersion;
  welcome.backend = static_cast<std::uint8_t>(info.device.backend);
  welcome.device_name = info.device.name;
  welcome.device_uuid.assign(info.device.uuid.begin(), info.device.uuid.end());
  welcome.pool_bytes = info.device.pool_bytes;
  welcome.brick = info.brick.size;
  welcome.ghost = info.brick.ghost;
  welcome.quota_bytes = info.quota_bytes;
  welcome.cache_folder = info.cache_folder;
  return welcome;
}

DaemonInfo from_wire(const wire::WelcomeT& welcome) {
  DaemonInfo info{{static_cast<BackendKind>(welcome.backend), welcome.device_name, {}, welcome.pool_bytes},
                  {welcome.brick, welcome.ghost},
                  welcome.quota_bytes,
                  welcome.cache_folder};
  std::copy_n(welcome.device_uuid.begin(), std::min(welcome.device_uuid.size(), info.device.uuid.size()),
              info.device.uuid.begin());
  return info;
}

std::unique_ptr<wire::CallerT> to_wire(const Caller& caller) {
  return std::make_unique<wire::CallerT>(
      wire::CallerT{{}, caller.variables, caller.other_mounts, caller.other_network});
}

Caller from_wire(const std::unique_ptr<wire::CallerT>& caller) {
  return caller ? Caller{caller->variables, caller->other_mounts, caller->other_network} : Caller{};
}

WireFiles to_wire(const std::vector<FileIdentity>& files) {
  WireFiles packed(files.size());
  std::ranges::transform(files, packed.begin(), [](const FileIdentity& file) {
    return std::make_unique<wire::FileT>(wire::FileT{{}, file.path, file.device, file.inode});
  });
  return packed;
}

std::vector<FileIdentity> from_wire(const WireFiles& files) {
  std::vector<FileIdentity> identities(files.size());
  std::ranges::transform(files, identities.begin(), [](const auto& file) {
    return FileIdentity{file->path, file->device, file->inode};
  });
  return identities;
}

}  // namespace brickcache
