# What every target of the project shares.
set(warnings -Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion -Wnon-virtual-dtor)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${warnings}>" "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra>")
set(CMAKE_COMPILE_WARNING_AS_ERROR ${BRICKCACHE_WERROR})
add_compile_definitions(BRICKCACHE_VERSION="${PROJECT_VERSION}")

if(BRICKCACHE_SANITIZE)
  # The check of virtual calls needs a pipe, and raises a false alarm in a daemon that is out of descriptors.
  set(checks -fsanitize=${BRICKCACHE_SANITIZE} -fno-sanitize=vptr -fno-sanitize-recover=all -g1 -O1)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${checks}>")
  add_compile_definitions(BRICKCACHE_SANITIZED)
  add_link_options(-fsanitize=${BRICKCACHE_SANITIZE})
endif()

# For targets that touch no voxels. Under a sanitizer, optimising them takes far longer than it saves.
function(compile_quickly_if_sanitized)
  foreach(target ${ARGV})
    if(BRICKCACHE_SANITIZE)
      target_compile_options(${target} PRIVATE -O0)
    endif()
  endforeach()
endfunction()

# Generates the header of a FlatBuffers schema for `target` and for all that link it.
function(add_schema target schema)
  cmake_path(GET schema STEM name)
  set(folder ${PROJECT_BINARY_DIR}/generated)
  add_custom_command(
    OUTPUT ${folder}/${name}_generated.h
    COMMAND ${FLATC} --cpp --scoped-enums --gen-object-api -I ${PROJECT_SOURCE_DIR}/proto -o ${folder}
            ${CMAKE_CURRENT_SOURCE_DIR}/${schema}
    DEPENDS ${schema} ${PROJECT_SOURCE_DIR}/proto/wire.fbs
    VERBATIM)
  target_sources(${target} PRIVATE ${folder}/${name}_generated.h)
  target_include_directories(${target} SYSTEM PUBLIC ${folder})
endfunction()
