// Between the wire schema and the project's own types.
#pragma once

#include <cstdint>

#include "proto/caller.h"
#include "proto/error.h"
#include "proto/framing.h"
#include "proto/request.h"
#include "proto/value_range.h"
#include "proto/volume.h"
#include "wire_generated.h"

namespace brickcache {

Frame make_frame(const flatbuffers::FlatBufferBuilder& finished);

namespace wire {

// FlatBuffers' verifier checks where a list's length lies, but not that elements of 8 bytes are aligned.
template <class... Lists>
bool lists_are_aligned(const Lists*... lists) {
  return (
      (lists == nullptr || lists->size() == 0 || reinterpret_cast<std::uintptr_t>(lists->Data()) % 8 == 0) &&
      ...);
}

bool is_aligned(const Opened* opened);
bool is_aligned(const Message* message);

}  // namespace wire

/// The root table of an untrusted payload. Throws `protocol` if it is malformed.
template <class Root>
const Root& verified(Payload payload) {
  flatbuffers::Verifier verifier(reinterpret_cast<const std::uint8_t*>(payload.data()), payload.size());
  if (!verifier.VerifyBuffer<Root>(nullptr) || !is_aligned(flatbuffers::GetRoot<Root>(payload.data()))) {
    throw Error(ErrorCode::protocol, "the peer sent a malformed message");
  }
  return *flatbuffers::GetRoot<Root>(payload.data());
}

template <class Body>
Frame encode(std::uint64_t id, const Body& body) {
  using Table = Body::TableType;
  flatbuffers::FlatBufferBuilder builder;
  const auto packed = Table::Pack(builder, &body);
  builder.Finish(wire::CreateMessage(builder, id, wire::BodyTraits<Table>::enum_value, packed.Union()));
  return make_frame(builder);
}

/// Throws `protocol` if the message holds something else.
template <class Body>
Body body_of(const wire::Message& message) {
  const auto* table = message.body_as<typename Body::TableType>();
  if (table == nullptr) throw Error(ErrorCode::protocol, "the peer sent a message out of turn");
  Body body;
  table->UnPackTo(&body);
  return body;
}

using WireFiles = std::vector<std::unique_ptr<wire::FileT>>;

wire::Coord to_wire(VoxelCoord coord);
wire::Box to_wire(const VoxelBox& box);
wire::Range to_wire(ValueRange range);
wire::PreviewT to_wire(const Preview& preview);
wire::FailureT to_wire(const Error& error);
wire::OpenT to_wire(const VolumeSpec& spec);
wire::OpenedT to_wire(const VolumeInfo& info);
wire::WelcomeT to_wire(const DaemonInfo& info);
std::unique_ptr<wire::CallerT> to_wire(const Caller& caller);
WireFiles to_wire(const std::vector<FileIdentity>& files);

VoxelCoord from_wire(const wire::Coord& coord);
VoxelBox from_wire(const wire::Box& box);
ValueRange from_wire(const wire::Range& range);
Preview from_wire(const wire::PreviewT& preview);
Error from_wire(const wire::FailureT& failure);
VolumeSpec from_wire(const wire::OpenT& open);
VolumeInfo from_wire(const wire::OpenedT& opened);
DaemonInfo from_wire(const wire::WelcomeT& welcome);
Caller from_wire(const std::unique_ptr<wire::CallerT>& caller);
std::vector<FileIdentity> from_wire(const WireFiles& files);

}  // namespace brickcache
