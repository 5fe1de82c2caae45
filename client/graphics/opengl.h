// OpenGL's functions, as libOpenGL exports them for any context.
#pragma once

#define GL_GLEXT_PROTOTYPES
#include <GL/glcorearb.h>

#include <array>

#include "proto/error.h"
#include "util/handle.h"

namespace brickcache {

inline GLint gl_integer(GLenum name) {
  GLint value = 0;
  glGetIntegerv(name, &value);
  return value;
}

/// A compute shader, from all but its #version line.
inline Handle<GLuint> compile_gl_shader(const std::string& text) {
  const std::array sources{"#version 450\n", text.c_str()};
  Handle<GLuint> program(glCreateShaderProgramv(GL_COMPUTE_SHADER, sources.size(), sources.data()),
                         glDeleteProgram);
  GLint linked = GL_FALSE;
  glGetProgramiv(program.get(), GL_LINK_STATUS, &linked);
  if (linked == GL_TRUE) return program;
  std::array<char, 4096> log{};
  glGetProgramInfoLog(program.get(), log.size(), nullptr, log.data());
  throw Error(ErrorCode::device, std::string("cannot compile a shader: ") + log.data());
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
  return {name, [](GLuint made) { glDeleteBuffers(1, &made); }};
}

}  // namespace brickcache
