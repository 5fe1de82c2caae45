#include "client/graphics/opengl_atlas.h"

#include <algorithm>

#include "client/atlas/fill_kernel.h"
#include "proto/byte_size.h"

namespace brickcache {
namespace {

struct TexelFormat {
  GLenum stored;
  GLenum channels;
  GLenum number;
};

TexelFormat format_of(VoxelType type) {
  if (type == VoxelType::float32) return {GL_R32F, GL_RED, GL_FLOAT};
  switch (width_of(type)) {
    case 1:
      return {GL_R8, GL_RED, GL_UNSIGNED_BYTE};
    case 2:
      return {GL_R16, GL_RED, GL_UNSIGNED_SHORT};
    case 4:
      return {GL_R32UI, GL_RED_INTEGER, GL_UNSIGNED_INT};
    default:
      return {GL_RG32UI, GL_RG_INTEGER, GL_UNSIGNED_INT};
  }
}

template <class Texel>
const void* coded(const void* voxels, TexelCoding coding, std::span<std::uint16_t> room) {
  const auto* const from = static_cast<const Texel*>(voxels);
  std::transform(from, from + room.size(), reinterpret_cast<Texel*>(room.data()),
                 [=](Texel voxel) { return texel_of(voxel, coding.base, coding.shift); });
  return room.data();
}

/// While these live, uploads come from dense arrays in host memory, whatever the renderer has set.
std::vector<Handle<GLint>> plain_unpacking() {
  std::vector<Handle<GLint>> restorers;
  for (const GLenum name :
       {GL_UNPACK_ALIGNMENT, GL_UNPACK_ROW_LENGTH, GL_UNPACK_IMAGE_HEIGHT, GL_UNPACK_SKIP_PIXELS,
        GL_UNPACK_SKIP_ROWS, GL_UNPACK_SKIP_IMAGES, GL_UNPACK_SWAP_BYTES}) {
    restorers.emplace_back(gl_integer(name), [name](GLint before) { glPixelStorei(name, before); });
    glPixelStorei(name, name == GL_UNPACK_ALIGNMENT ? 1 : 0);
  }
  restorers.emplace_back(gl_integer(GL_PIXEL_UNPACK_BUFFER_BINDING), [](GLint before) {
    glBindBuffer(GL_PIXEL_UNPACK_BUFFER, static_cast<GLuint>(before));
  });
  glBindBuffer(GL_PIXEL_UNPACK_BUFFER, 0);
  return restorers;
}

}  // namespace

OpenGlAtlas::OpenGlAtlas(DaemonLink& link, VoxelType type, const AtlasShape& shape)
    : link_(link), type_(type), shape_(shape) {
  const GLuint name = texture_.get();
  const auto side = [&](int axis) { return static_cast<GLsizei>(shape.texels()[axis]); };
  glTextureStorage3D(name, 1, format_of(type).stored, side(2), side(1), side(0));
  // The error flags are the renderer's to read.
  GLint allocated = GL_FALSE;
  glGetTextureParameteriv(name, GL_TEXTURE_IMMUTABLE_FORMAT, &allocated);
  if (allocated == GL_FALSE)
    throw Error(ErrorCode::device,
                "OpenGL cannot allocate an atlas of " +
                    size_text(static_cast<std::uint64_t>(shape.texels().product()) * width_of(type)));
  for (const GLenum filter : {GL_TEXTURE_MIN_FILTER, GL_TEXTURE_MAG_FILTER})
    glTextureParameteri(name, filter, is_filterable(type) ? GL_LINEAR : GL_NEAREST);
  for (const GLenum axis : {GL_TEXTURE_WRAP_S, GL_TEXTURE_WRAP_T, GL_TEXTURE_WRAP_R})
    glTextureParameteri(name, axis, GL_CLAMP_TO_EDGE);

  if (link.daemon().device.backend == BackendKind::cuda)
    cuda_ = make_cuda_atlas(link.daemon(), type, shape, name);
}

void OpenGlAtlas::fill(std::span<const Placed> bricks) {
  cuda_ ? cuda_->fill(bricks, link_.pool().address(0), stream()) : upload(bricks);
}

void OpenGlAtlas::upload(std::span<const Placed> bricks) const {
  const std::vector<Handle<GLint>> unpacking = plain_unpacking();
  const BrickFormat brick = link_.daemon().brick;
  const std::size_t width = width_of(type_);
  const auto edge = static_cast<GLsizei>(brick.edge());
  std::vector<std::uint16_t> texels(width <= 2 ? brick.voxels() : 0);
  for (const Placed& each : bricks) {
    const void* voxels = link_.pool().address(each.slot_offset);
    if (width == 1) voxels = coded<std::uint8_t>(voxels, each.coding, texels);
    if (width == 2) voxels = coded<std::uint16_t>(voxels, each.coding, texels);
    const VoxelCoord at = shape_.corner_of(each.place);
    glTextureSubImage3D(texture(), 0, static_cast<GLint>(at.x), static_cast<GLint>(at.y),
                        static_cast<GLint>(at.z), edge, edge, edge, format_of(type_).channels,
                        format_of(type_).number, voxels);
  }
}

}  // namespace brickcache
