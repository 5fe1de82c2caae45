# The OpenGL and the Vulkan example, where their libraries are. `headers` is the folder that brickcache/ is in.
function(add_graphics_examples headers)
  set(here ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  set(made ${CMAKE_CURRENT_BINARY_DIR}/shaders)
  find_package(OpenGL QUIET COMPONENTS OpenGL EGL)
  find_package(glfw3 QUIET)
  if(TARGET brickcache::opengl AND TARGET OpenGL::EGL AND glfw3_FOUND)
    file(READ ${here}/maximum.glsl text)
    file(CONFIGURE OUTPUT ${made}/maximum_text.h CONTENT "const char* const kMaximumText = R\"(@text@)\";\n" @ONLY)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${here}/maximum.glsl)
    add_executable(draw_with_opengl ${here}/draw_with_opengl.cpp)
    target_include_directories(draw_with_opengl SYSTEM PRIVATE ${made})
    target_link_libraries(draw_with_opengl PRIVATE brickcache::opengl OpenGL::OpenGL OpenGL::EGL glfw)
  endif()

  find_package(Vulkan QUIET)
  if(TARGET brickcache::vulkan AND TARGET Vulkan::glslangValidator)
    file(MAKE_DIRECTORY ${made})
    add_custom_command(
      OUTPUT ${made}/draw_with_vulkan_spirv.h
      COMMAND Vulkan::glslangValidator --quiet --target-env vulkan1.2 -I${headers} --vn spirv
              -o ${made}/draw_with_vulkan_spirv.h --depfile ${made}/vulkan.d ${here}/draw_with_vulkan.comp
      DEPFILE ${made}/vulkan.d)
    add_executable(draw_with_vulkan ${here}/draw_with_vulkan.cpp ${made}/draw_with_vulkan_spirv.h)
    target_include_directories(draw_with_vulkan SYSTEM PRIVATE ${made})
    target_link_libraries(draw_with_vulkan PRIVATE brickcache::vulkan Vulkan::Vulkan)
  endif()
endfunction()
