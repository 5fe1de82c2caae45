#include "tools/graphics/opengl_canvas.h"

#define EGL_NO_X11
#include <EGL/egl.h>
#include <EGL/eglext.h>

#include <cstring>

#include "util/embed.h"

BRICKCACHE_EMBED(brickcache_march_glsl, BRICKCACHE_GRAPHICS_FOLDER "/march.glsl");
BRICKCACHE_EMBED(brickcache_plain_glsl, BRICKCACHE_GRAPHICS_FOLDER "/plain.glsl");

namespace brickcache {
namespace {

bool is_on(const DeviceInfo& device) {
  if (device.backend == BackendKind::host) return true;
  std::array<GLubyte, 16> uuid{};
  constexpr GLenum kDeviceUuid = 0x9597;  // Of GL_EXT_memory_object.
  reinterpret_cast<void (*)(GLenum, GLuint, GLubyte*)>(eglGetProcAddress("glGetUnsignedBytei_vEXT"))(
      kDeviceUuid, 0, uuid.data());
  return std::memcmp(uuid.data(), device.uuid.data(), uuid.size()) == 0;
}

Handle<void*> make_context(const DeviceInfo& wanted, bool checked) {
  std::array<EGLDeviceEXT, 32> devices{};
  EGLint count = 0;
  if (const auto list = reinterpret_cast<PFNEGLQUERYDEVICESEXTPROC>(eglGetProcAddress("eglQueryDevicesEXT")))
    list(devices.size(), devices.data(), &count);
  const std::array<EGLint, 7> version{
      EGL_CONTEXT_MAJOR_VERSION, 4,       EGL_CONTEXT_MINOR_VERSION, 5, EGL_CONTEXT_OPENGL_DEBUG,
      checked ? 1 : 0,           EGL_NONE};
  for (EGLDeviceEXT device : std::span(devices).first(static_cast<std::size_t>(count))) {
    EGLDisplay display = eglGetPlatformDisplay(EGL_PLATFORM_DEVICE_EXT, device, nullptr);
    if (eglInitialize(display, nullptr, nullptr) == EGL_FALSE || eglBindAPI(EGL_OPENGL_API) == EGL_FALSE)
      continue;
    EGLContext made = eglCreateContext(display, EGL_NO_CONFIG_KHR, EGL_NO_CONTEXT, version.data());
    if (made == EGL_NO_CONTEXT) continue;
    Handle<void*> context(made, [display](EGLContext each) {
      eglMakeCurrent(display, EGL_NO_SURFACE, EGL_NO_SURFACE, EGL_NO_CONTEXT);
      eglDestroyContext(display, each);
    });
    if (eglMakeCurrent(display, EGL_NO_SURFACE, EGL_NO_SURFACE, made) == EGL_TRUE && is_on(wanted))
      return context;
  }
  throw Error(ErrorCode::device, "EGL has no device with OpenGL 4.5 for this daemon");
}

void note_complaint(GLenum /*source*/, GLenum /*type*/, GLuint /*id*/, GLenum severity, GLsizei /*length*/,
                    const GLchar* text, const void* canvas) {
  if (severity != GL_DEBUG_SEVERITY_NOTIFICATION)
    static_cast<ShaderCanvas*>(const_cast<void*>(canvas))->complaints.emplace_back(text);
}

}  // namespace

Handle<GLuint> compile_gl_shader(const std::string& text) {
  const std::array sources{
      "#version 450\n#ifdef GL_KHR_shader_subgroup_arithmetic\n#extension GL_KHR_shader_subgroup_arithmetic "
      ": require\n#endif\n",
      text.c_str()};
  Handle<GLuint> program(glCreateShaderProgramv(GL_COMPUTE_SHADER, sources.size(), sources.data()),
                         glDeleteProgram);
  GLint linked = GL_FALSE;
  glGetProgramiv(program.get(), GL_LINK_STATUS, &linked);
  if (linked == GL_TRUE) return program;
  std::array<char, 4096> log{};
  glGetProgramInfoLog(program.get(), log.size(), nullptr, log.data());
  throw Error(ErrorCode::device, std::string("cannot compile a shader: ") + log.data());
}

OpenGlCanvas::OpenGlCanvas(const DeviceInfo& device, bool checked)
    : context_(make_context(device, checked)),
      scene_(make_gl_buffer(sizeof(ShaderScene), GL_DYNAMIC_STORAGE_BIT)) {
  if (!checked) return;
  glEnable(GL_DEBUG_OUTPUT_SYNCHRONOUS);
  glDebugMessageCallback(note_complaint, static_cast<ShaderCanvas*>(this));
}

BasicView& OpenGlCanvas::open(const Volume& volume, std::uint64_t atlas_bytes) {
  OpenGlView& view = view_.emplace(volume, OpenGlOptions{.atlas_bytes = atlas_bytes});
  program_ = compile_gl_shader(view.glsl() + brickcache_march_glsl);
  return view;
}

void OpenGlCanvas::draw(const Scene& scene) {
  OpenGlView& view = view_.value();  // NOLINT(bugprone-unchecked-optional-access)
  view.begin_frame();
  dispatch(program_.get(), scene);
  view.end_frame();
  glFinish();
}

void OpenGlCanvas::dispatch(GLuint program, const Scene& scene) {
  const ShaderScene constants(scene);
  if (std::exchange(size_, {scene.width, scene.height}) != std::pair(scene.width, scene.height)) {
    pixels_ = make_gl_texture(GL_TEXTURE_2D);
    glTextureStorage2D(pixels_.get(), 1, GL_R32UI, scene.width, scene.height);
  }
  glNamedBufferSubData(scene_.get(), 0, sizeof constants, &constants);
  glBindBufferBase(GL_UNIFORM_BUFFER, 0, scene_.get());
  glBindImageTexture(1, pixels_.get(), 0, GL_FALSE, 0, GL_WRITE_ONLY, GL_R32UI);
  glUseProgram(program);
  glDispatchCompute(constants.block_columns(), constants.block_rows(), 1);
}

Pixels OpenGlCanvas::pixels() {
  Pixels pixels(static_cast<std::size_t>(size_.first) * static_cast<std::size_t>(size_.second));
  glMemoryBarrier(GL_TEXTURE_UPDATE_BARRIER_BIT);
  glGetTextureImage(pixels_.get(), 0, GL_RED_INTEGER, GL_UNSIGNED_INT,
                    static_cast<GLsizei>(std::span(pixels).size_bytes()), pixels.data());
  return pixels;
}

void OpenGlCanvas::load_whole(std::span<const std::uint16_t> voxels, VoxelCoord shape) {
  whole_ = make_gl_texture(GL_TEXTURE_3D);
  const GLuint name = whole_.get();
  const auto side = [&](int axis) { return static_cast<GLsizei>(shape[axis]); };
  glTextureStorage3D(name, 1, GL_R16, side(2), side(1), side(0));
  glPixelStorei(GL_UNPACK_ALIGNMENT, 1);
  glTextureSubImage3D(name, 0, 0, 0, 0, side(2), side(1), side(0), GL_RED, GL_UNSIGNED_SHORT, voxels.data());
  glTextureParameteri(name, GL_TEXTURE_MIN_FILTER, GL_LINEAR);
  for (const GLenum axis : {GL_TEXTURE_WRAP_S, GL_TEXTURE_WRAP_T, GL_TEXTURE_WRAP_R})
    glTextureParameteri(name, axis, GL_CLAMP_TO_EDGE);
  glBindTextureUnit(0, name);
  whole_program_ = compile_gl_shader(std::string(brickcache_plain_glsl) + brickcache_march_glsl);
  const auto texel = [&](int axis) { return 1 / static_cast<float>(shape[axis]); };
  glProgramUniform3f(whole_program_.get(), 0, texel(2), texel(1), texel(0));
}

void OpenGlCanvas::draw_whole(const Scene& scene) {
  dispatch(whole_program_.get(), scene);
  glFinish();
}

}  // namespace brickcache
