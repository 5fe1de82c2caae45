# Each is built twice over: to be installed beside brickcache++, and for this tree's programs, which link statically.
function(add_graphics_library api dependency)
  set(objects brickcache_${api}_objects)
  add_library(${objects} OBJECT ${ARGN})
  target_link_libraries(${objects} PUBLIC brickcache_client ${dependency})
  # Vulkan's structures are meant to be left zero.
  target_compile_options(${objects} PUBLIC -Wno-missing-field-initializers)
  add_library(brickcache::${api} ALIAS ${objects})

  add_library(brickcache_${api} SHARED $<TARGET_OBJECTS:${objects}>)
  target_link_libraries(brickcache_${api} PUBLIC brickcache_cxx PRIVATE ${dependency} fmt::fmt)
  set_target_properties(brickcache_${api} PROPERTIES OUTPUT_NAME brickcache-${api} EXPORT_NAME ${api} LINKER_LANGUAGE CXX
    SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR} VERSION ${PROJECT_VERSION} INSTALL_RPATH $ORIGIN)
endfunction()

if(WITH_OPENGL)
  add_graphics_library(opengl OpenGL::OpenGL opengl_atlas.cpp opengl_view.cpp shader_text.cpp)
  list(TRANSFORM shading_headers PREPEND ${PROJECT_SOURCE_DIR}/ OUTPUT_VARIABLE embedded)
  set_source_files_properties(shader_text.cpp PROPERTIES
    OBJECT_DEPENDS "${embedded}" COMPILE_DEFINITIONS BRICKCACHE_SHADING_FOLDER="${PROJECT_SOURCE_DIR}/client/shading")
endif()
if(WITH_VULKAN)
  add_graphics_library(vulkan Vulkan::Vulkan vulkan_buffer.cpp vulkan_view.cpp)
endif()
