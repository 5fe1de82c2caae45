// An out-of-core renderer in OpenGL: the maximum intensity of a volume, from the value LOW to HIGH.
//   draw_with_opengl FILE LOW HIGH > picture.pgm      with no display
//   draw_with_opengl FILE LOW HIGH --window           drag with the mouse to orbit
#define GL_GLEXT_PROTOTYPES
#define GLFW_INCLUDE_GLCOREARB
#define EGL_NO_X11
#include <EGL/egl.h>
#include <EGL/eglext.h>
#include <GLFW/glfw3.h>
#include <brickcache/client/opengl_view.h>

#include <array>
#include <cstdio>

#include "maximum_text.h"  // CMake makes it of maximum.glsl.

namespace bc = brickcache;

constexpr int kSide = 512;

constexpr const char* kMain = R"(
  layout(local_size_x = 8, local_size_y = 8) in;
  layout(binding = 0, rgba8) uniform writeonly image2D picture;
  layout(location = 0) uniform vec2 angles;
  layout(location = 1) uniform vec2 window;

  void main() {
    float side = imageSize(picture).x;
    float shade = maximum_at((vec2(gl_GlobalInvocationID.xy) + 0.5) / side - 0.5, angles, side, window);
    imageStore(picture, ivec2(gl_GlobalInvocationID.xy), vec4(vec3(shade), 1));
  })";

void require(bool holds, const char* otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

/// On the first device that has one. With several GPUs, take the daemon's.
void make_headless_context() {
  std::array<EGLDeviceEXT, 16> devices{};
  EGLint count = 0;
  const auto list = reinterpret_cast<PFNEGLQUERYDEVICESEXTPROC>(eglGetProcAddress("eglQueryDevicesEXT"));
  require(list != nullptr && list(devices.size(), devices.data(), &count) == EGL_TRUE,
          "EGL cannot list its devices");
  const std::array<EGLint, 5> version{EGL_CONTEXT_MAJOR_VERSION, 4, EGL_CONTEXT_MINOR_VERSION, 5, EGL_NONE};
  for (int i = 0; i < count; ++i) {
    EGLDisplay display = eglGetPlatformDisplay(EGL_PLATFORM_DEVICE_EXT, devices[i], nullptr);
    if (eglInitialize(display, nullptr, nullptr) == EGL_FALSE || eglBindAPI(EGL_OPENGL_API) == EGL_FALSE)
      continue;
    EGLContext context = eglCreateContext(display, EGL_NO_CONFIG_KHR, EGL_NO_CONTEXT, version.data());
    if (context != EGL_NO_CONTEXT &&
        eglMakeCurrent(display, EGL_NO_SURFACE, EGL_NO_SURFACE, context) == EGL_TRUE)
      return;
  }
  require(false, "no device has OpenGL 4.5");
}

GLFWwindow* make_window() {
  require(glfwInit() == GLFW_TRUE, "there is no display");
  glfwWindowHint(GLFW_CONTEXT_VERSION_MAJOR, 4);
  glfwWindowHint(GLFW_CONTEXT_VERSION_MINOR, 5);
  glfwWindowHint(GLFW_OPENGL_PROFILE, GLFW_OPENGL_CORE_PROFILE);
  GLFWwindow* window = glfwCreateWindow(kSide, kSide, "brickcache", nullptr, nullptr);
  require(window != nullptr, "cannot open a window with OpenGL 4.5");
  glfwMakeContextCurrent(window);
  return window;
}

void draw(bc::OpenGlView& view) {
  view.begin_frame();
  glDispatchCompute(kSide / 8, kSide / 8, 1);
  view.end_frame();
  glMemoryBarrier(GL_FRAMEBUFFER_BARRIER_BIT | GL_TEXTURE_UPDATE_BARRIER_BIT);
  if (const auto error = view.status().error) throw bc::Error(*error);
}

/// It shows each frame, however coarse, until the window is closed or Escape is pressed.
void orbit(GLFWwindow* window, bc::OpenGlView& view, GLuint picture) {
  GLuint framebuffer = 0;
  glCreateFramebuffers(1, &framebuffer);
  glNamedFramebufferTexture(framebuffer, GL_COLOR_ATTACHMENT0, picture, 0);
  glfwSetInputMode(window, GLFW_STICKY_KEYS, GLFW_TRUE);
  std::array<float, 2> angles{};
  std::array<double, 2> mouse{};
  for (; glfwWindowShouldClose(window) == 0 && glfwGetKey(window, GLFW_KEY_ESCAPE) != GLFW_PRESS;
       glfwPollEvents()) {
    const std::array before = mouse;
    glfwGetCursorPos(window, mouse.data(), &mouse[1]);
    for (int i = 0; i < 2 && glfwGetMouseButton(window, GLFW_MOUSE_BUTTON_LEFT) == GLFW_PRESS; ++i)
      angles[i] += static_cast<float>(mouse[i] - before[i]) * (i == 0 ? -0.01F : 0.01F);
    glUniform2fv(0, 1, angles.data());
    draw(view);
    int width = 0;
    int height = 0;
    glfwGetFramebufferSize(window, &width, &height);
    const int side = std::min(width, height);
    glClear(GL_COLOR_BUFFER_BIT);
    glBlitNamedFramebuffer(framebuffer, 0, 0, 0, kSide, kSide, (width - side) / 2, (height + side) / 2,
                           (width + side) / 2, (height - side) / 2, GL_COLOR_BUFFER_BIT, GL_LINEAR);
    glfwSwapBuffers(window);
  }
}

int main(int argc, char** argv) try {
  require(argc == 4 || argc == 5, "usage: draw_with_opengl FILE LOW HIGH [--window] > picture.pgm");
  GLFWwindow* window = argc == 5 ? make_window() : nullptr;
  if (window == nullptr) make_headless_context();

  const float low = std::stof(argv[2]);
  bc::OpenGlView view(bc::Client().open({.path = argv[1]}));
  view.set_visible({{low, INFINITY}});

  const std::array<const char*, 4> sources{"#version 450\n", view.glsl().c_str(), kMaximumText, kMain};
  const GLuint program = glCreateShaderProgramv(GL_COMPUTE_SHADER, sources.size(), sources.data());
  GLint linked = GL_FALSE;
  std::array<char, 4096> log{};
  glGetProgramiv(program, GL_LINK_STATUS, &linked);
  glGetProgramInfoLog(program, log.size(), nullptr, log.data());
  require(linked == GL_TRUE, log.data());
  glUseProgram(program);
  glUniform2f(1, low, std::stof(argv[3]));
  GLuint picture = 0;
  glCreateTextures(GL_TEXTURE_2D, 1, &picture);
  glTextureStorage2D(picture, 1, GL_RGBA8, kSide, kSide);
  glBindImageTexture(0, picture, 0, GL_FALSE, 0, GL_WRITE_ONLY, GL_RGBA8);
  if (window != nullptr) orbit(window, view, picture);

  // The last viewpoint, once it has all of its bricks.
  do {
    view.wait_for_bricks(std::chrono::milliseconds(100));
    draw(view);
    glFinish();
  } while (!view.status().complete);
  std::vector<unsigned char> shades(std::size_t{kSide} * kSide);
  glGetTextureImage(picture, 0, GL_RED, GL_UNSIGNED_BYTE, kSide * kSide, shades.data());
  std::printf("P2 %d %d 255\n", kSide, kSide);
  for (const int shade : shades) std::printf("%d\n", shade);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
