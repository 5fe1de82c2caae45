#include "client/opengl_view.h"

#include "client/graphics/opengl_atlas.h"
#include "client/graphics/shader_text.h"
#include "client/paging/page_table.h"

namespace brickcache {
namespace {

class OpenGlTable final : public PageTable {
 public:
  OpenGlTable(const Volume& volume, const OpenGlOptions& options, const AtlasShape& shape)
      : PageTable(volume, shelf_for(volume, shape)),
        options_(options),
        glsl_(shader_text_for(volume.info().type, options)),
        atlas_(link_, volume.info().type, shape) {
    shape.describe(settings_);
    constexpr GLbitfield kMapped = GL_MAP_READ_BIT | GL_MAP_PERSISTENT_BIT | GL_MAP_COHERENT_BIT;
    saved_ = make_gl_buffer(kTurns * kRecordBytes, kMapped | GL_CLIENT_STORAGE_BIT);
    records_ =
        static_cast<const std::byte*>(glMapNamedBufferRange(saved_.get(), 0, kTurns * kRecordBytes, kMapped));
    if (records_ == nullptr) throw Error(ErrorCode::device, "OpenGL cannot allocate a view's buffers");
  }

  const std::string& glsl() const { return glsl_; }

  void begin() {
    require_context();
    begin_frame();
    write(0, 0, std::as_bytes(std::span(&settings_, 1)));
    // An indexed binding sets the general one too.
    const GLint uniform = gl_integer(GL_UNIFORM_BUFFER_BINDING);
    glBindBufferRange(GL_UNIFORM_BUFFER, options_.binding, table_.get(), 0, kPreviewOffset);
    glBindBuffer(GL_UNIFORM_BUFFER, static_cast<GLuint>(uniform));
    const GLint general = gl_integer(GL_SHADER_STORAGE_BUFFER_BINDING);
    glBindBufferBase(GL_SHADER_STORAGE_BUFFER, options_.binding, table_.get());
    glBindBufferBase(GL_SHADER_STORAGE_BUFFER, options_.binding + 1, record_.get());
    glBindBuffer(GL_SHADER_STORAGE_BUFFER, static_cast<GLuint>(general));
    glBindTextureUnit(options_.texture_unit, atlas_.texture());
    glBindSampler(options_.texture_unit, 0);
  }

  void end() {
    require_context();
    end_frame();
  }

 private:
  static Shelf shelf_for(const Volume& volume, const AtlasShape& shape) {
    Shelf shelf = shape.shelf();
    if (link_of(volume).daemon().device.backend == BackendKind::host)
      shelf.most_arrivals = most_uploads_of(volume);
    return shelf;
  }

  /// With another context, or none, OpenGL would pass over the commands in silence.
  void require_context() const {
    void* mapped = nullptr;
    if (glIsBuffer(saved_.get()) == GL_TRUE)
      glGetNamedBufferPointerv(saved_.get(), GL_BUFFER_MAP_POINTER, &mapped);
    if (mapped != records_)
      throw Error(ErrorCode::bad_request, "the view's OpenGL context is not current on this thread");
  }

  void write(std::size_t /*turn*/, std::size_t offset, std::span<const std::byte> bytes) override {
    glNamedBufferSubData(table_.get(), static_cast<GLintptr>(offset), std::ssize(bytes), bytes.data());
  }

  void clear_record() override {
    glClearNamedBufferData(record_.get(), GL_R32UI, GL_RED_INTEGER, GL_UNSIGNED_INT, nullptr);
  }
  void fill(std::size_t /*turn*/, std::span<const Placed> bricks) override { atlas_.fill(bricks); }
  void give_back(std::vector<Lease>& leases) override { release_after(leases, atlas_.stream()); }

  void save_record(std::size_t turn) override {
    glMemoryBarrier(GL_BUFFER_UPDATE_BARRIER_BIT);
    glCopyNamedBufferSubData(record_.get(), saved_.get(), 0, static_cast<GLintptr>(turn * kRecordBytes),
                             kRecordBytes);
    clear_record();
    fences_[turn] = {glFenceSync(GL_SYNC_GPU_COMMANDS_COMPLETE, 0), glDeleteSync};
  }

  const std::byte* saved_record(std::size_t turn) override {
    require_context();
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
  const std::byte* records_ = nullptr;
  std::array<Handle<GLsync>, kTurns> fences_;
};

std::unique_ptr<Pager> make_table(const Volume& volume, const OpenGlOptions& options) {
  if (10 * gl_integer(GL_MAJOR_VERSION) + gl_integer(GL_MINOR_VERSION) < 45)
    throw Error(ErrorCode::device, "a view needs a current context of OpenGL 4.5 or later");
  if (std::int64_t{options.binding} + 2 > std::min(gl_integer(GL_MAX_SHADER_STORAGE_BUFFER_BINDINGS),
                                                   gl_integer(GL_MAX_UNIFORM_BUFFER_BINDINGS)) ||
      std::int64_t{options.texture_unit} >= gl_integer(GL_MAX_COMBINED_TEXTURE_IMAGE_UNITS))
    throw Error(ErrorCode::bad_request, "this context has no such binding or texture_unit");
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
  static_cast<OpenGlTable&>(*pager_).end();
}

}  // namespace brickcache
