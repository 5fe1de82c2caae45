set(spirv ${CMAKE_CURRENT_BINARY_DIR}/march_spirv.h)
list(TRANSFORM shading_headers PREPEND ${PROJECT_SOURCE_DIR}/ OUTPUT_VARIABLE included)
add_custom_command(
  OUTPUT ${spirv}
  COMMAND Vulkan::glslangValidator --quiet --target-env vulkan1.2 -I${PROJECT_SOURCE_DIR} --vn march_spirv -o ${spirv}
          ${CMAKE_CURRENT_SOURCE_DIR}/march.comp
  DEPENDS march.comp march.glsl ${included}
  VERBATIM)

add_library(brickcache_shader_canvases STATIC opengl_canvas.cpp shader_canvas.cpp vulkan_canvas.cpp ${spirv})
target_include_directories(brickcache_shader_canvases SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(brickcache_shader_canvases PUBLIC brickcache::opengl brickcache::vulkan brickcache_drawing OpenGL::EGL)
set_source_files_properties(opengl_canvas.cpp PROPERTIES
  OBJECT_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/march.glsl;${CMAKE_CURRENT_SOURCE_DIR}/plain.glsl"
  COMPILE_DEFINITIONS BRICKCACHE_GRAPHICS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")

add_executable(graphics_bench bench_main.cpp)
target_link_libraries(graphics_bench PRIVATE brickcache_shader_canvases)
set_target_properties(graphics_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/brickcache)
add_dependencies(brickcache graphics_bench)
