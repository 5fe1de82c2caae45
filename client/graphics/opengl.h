// OpenGL's functions, as libOpenGL exports them for any context.
#pragma once

#define GL_GLEXT_PROTOTYPES
#include <GL/glcorearb.h>

#include "proto/error.h"
#include "util/handle.h"

namespace brickcache {

inline GLint gl_integer(GLenum name) {
  GLint value = 0;
  glGetIntegerv(name, &value);
  return value;
}

inline Handle<GLuint> make_gl_texture(GLenum target) {
  GLuint name = 0;
  glCreateTextures(target, 1, &name);
  return {name, [](GLuint made) { glDeleteTextures(1, &made); }};
}

inline Handle<GLuint> make_gl_buffer(std::size_t bytes, GLbitfield flags) {
  GLuint name = 0;
  glCreateBuffers(1, &name);
  glNamedBufferStorage(name, static_cast<GLsizeiptr>(bytes), nullptr, flags);
  Handle<GLuint> buffer(name, [](GLuint made) { glDeleteBuffers(1, &made); });
  GLint64 allocated = 0;
  glGetNamedBufferParameteri64v(name, GL_BUFFER_SIZE, &allocated);
  if (allocated == 0) throw Error(ErrorCode::device, "OpenGL cannot allocate a buffer");
  return buffer;
}

}  // namespace brickcache
