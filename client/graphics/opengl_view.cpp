#include "client/opengl_view.h"

#include <fmt/format.h>

#include "client/graphics/opengl_atlas.h"
#include "client/graphics/shader_text.h"
#include "client/paging/page_table.h"

namespace brickcache {
namespace {

// After a copy command, NVIDIA's driver would keep the record in host memory, where each frame waits for it.
constexpr const char* kMoveRecord = R"(
  layout(local_size_x = 256) in;
  layout(location = 0) uniform uint first;
  layout(std430, binding = {0}) writeonly buffer Saved {{ uint saved[]; }};
  layout(std430, binding = {0} + 1) buffer Record {{ uint record[]; }};

  void main() {{
    saved[first + gl_GlobalInvocationID.x] = record[gl_GlobalInvocationID.x];
    record[gl_GlobalInvocationID.x] = 0u;
  }})";

class OpenGlTable final : public PageTable {
 public:
  OpenGlTable(const Volume& volume, const OpenGlOptions& options, const AtlasShape& shape)
      : PageTable(volume, shelf_for(volume, shape)),
        options_(options),
        glsl_(shader_text_for(volume.info().type, options)),
        atlas_(link_, volume.info().type, shape) {
    shape.describe(settings_);
    mover_ = compile_gl_shader(fmt::format(kMoveRecord, options.storage_binding));
    constexpr GLbitfield kMapped = GL_MAP_READ_BIT | GL_MAP_PERSISTENT_BIT | GL_MAP_COHERENT_BIT;
    saved_ = make_gl_buffer(kTurns * kRecordBytes, kMapped | GL_CLIENT_STORAGE_BIT);
    records_ =
        static_cast<const std::byte*>(glMapNamedBufferRange(saved_.get(), 0, kTurns * kRecordBytes, kMapped));
    if (records_ == nullptr) throw Error(ErrorCode::device, "OpenGL cannot allocate a view's buffers");
  }

  const std::string& glsl() const { return glsl_; }

  void begin() {
    begin_frame();
    write(0, 0, std::as_bytes(std::span(&settings_, 1)));
    bind_buffers(table_.get());
    glBindTextureUnit(options_.texture_unit, atlas_.texture());
    glBindSampler(options_.texture_unit, 0);
  }

  using PageTable::end_frame;

 private:
  static Shelf shelf_for(const Volume& volume, const AtlasShape& shape) {
    Shelf shelf = shape.shelf();
    if (link_of(volume).daemon().device.backend == BackendKind::host)
      shelf.most_arrivals = most_uploads_of(volume);
    return shelf;
  }

  void write(std::size_t /*turn*/, std::size_t offset, std::span<const std::byte> bytes) override {
    glNamedBufferSubData(table_.get(), static_cast<GLintptr>(offset), std::ssize(bytes), bytes.data());
  }

  void bind_buffers(GLuint beside_record) const {
    // An indexed binding sets the general one too.
    const GLint general = gl_integer(GL_SHADER_STORAGE_BUFFER_BINDING);
    glBindBufferBase(GL_SHADER_STORAGE_BUFFER, options_.storage_binding, beside_record);
    glBindBufferBase(GL_SHADER_STORAGE_BUFFER, options_.storage_binding + 1, record_.get());
    glBindBuffer(GL_SHADER_STORAGE_BUFFER, static_cast<GLuint>(general));
  }

  void move_record(std::size_t turn) const {
    constexpr auto kWords = static_cast<GLuint>(kRecordBytes / sizeof(GLuint));
    static_assert(kWords % 256 == 0);
    const GLint program = gl_integer(GL_CURRENT_PROGRAM);
    bind_buffers(saved_.get());
    glUseProgram(mover_.get());
    glUniform1ui(0, static_cast<GLuint>(turn) * kWords);
    glMemoryBarrier(GL_SHADER_STORAGE_BARRIER_BIT);
    glDispatchCompute(kWords / 256, 1, 1);
    glMemoryBarrier(GL_SHADER_STORAGE_BARRIER_BIT | GL_CLIENT_MAPPED_BUFFER_BARRIER_BIT);
    glUseProgram(static_cast<GLuint>(program));
  }

  void clear_record() override { move_record(0); }
  void fill(std::size_t /*turn*/, std::span<const Placed> bricks) override { atlas_.fill(bricks); }
  void give_back(std::vector<Lease>& leases) override { release_after(leases, atlas_.stream()); }

  void save_record(std::size_t turn) override {
    move_record(turn);
    fences_[turn] = {glFenceSync(GL_SYNC_GPU_COMMANDS_COMPLETE, 0), glDeleteSync};
  }

  const std::byte* saved_record(std::size_t turn) override {
    const GLenum state = glClientWaitSync(fences_[turn].get(), GL_SYNC_FLUSH_COMMANDS_BIT, 0);
    return state == GL_ALREADY_SIGNALED || state == GL_CONDITION_SATISFIED ? records_ + turn * kRecordBytes
                                                                           : nullptr;
  }

  OpenGlOptions options_;
  std::string glsl_;
  OpenGlAtlas atlas_;
  Handle<GLuint> table_ = make_gl_buffer(table_bytes(), GL_DYNAMIC_STORAGE_BIT);
  Handle<GLuint> record_ = make_gl_buffer(kRecordBytes, 0);
  Handle<GLuint> saved_;
  Handle<GLuint> mover_;
  const std::byte* records_ = nullptr;
  std::array<Handle<GLsync>, kTurns> fences_;
};

std::unique_ptr<Pager> make_table(const Volume& volume, const OpenGlOptions& options) {
  if (10 * gl_integer(GL_MAJOR_VERSION) + gl_integer(GL_MINOR_VERSION) < 45)
    throw Error(ErrorCode::device, "a view needs a current context of OpenGL 4.5 or later");
  if (std::int64_t{options.storage_binding} + 2 > gl_integer(GL_MAX_SHADER_STORAGE_BUFFER_BINDINGS) ||
      std::int64_t{options.texture_unit} >= gl_integer(GL_MAX_COMBINED_TEXTURE_IMAGE_UNITS))
    throw Error(ErrorCode::bad_request, "this context has no such storage_binding or texture_unit");
  const AtlasShape shape(options.atlas_bytes, volume, Pager::link_of(volume).daemon().brick,
                         gl_integer(GL_MAX_3D_TEXTURE_SIZE));
  return std::make_unique<OpenGlTable>(volume, options, shape);
}

}  // namespace

OpenGlView::OpenGlView(const Volume& volume, const OpenGlOptions& options)
    : BasicView(make_table(volume, options)) {}

const std::string& OpenGlView::glsl() const {
  return static_cast<OpenGlTable&>(*pager_).glsl();
}

void OpenGlView::begin_frame() {
  static_cast<OpenGlTable&>(*pager_).begin();
}

void OpenGlView::end_frame() {
  static_cast<OpenGlTable&>(*pager_).end_frame();
}

}  // namespace brickcache
