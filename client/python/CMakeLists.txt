find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind 3 CONFIG REQUIRED)

block()
  # nanobind's own sources are neither linted nor held to this project's warnings.
  set(CMAKE_EXPORT_COMPILE_COMMANDS OFF)
  set(CMAKE_COMPILE_WARNING_AS_ERROR OFF)
  set(CMAKE_UNITY_BUILD OFF)
  set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
  nanobind_add_module(_native STABLE_ABI NB_SUPPRESS_WARNINGS native.cpp)
endblock()
# It needs a newer robin-map than Debian 12's, and has one.
get_directory_property(targets BUILDSYSTEM_TARGETS)
foreach(target ${targets})
  target_include_directories(${target} PRIVATE ${nanobind_DIR}/../ext/robin_map/include)
endforeach()
target_compile_options(_native PRIVATE ${warnings})
target_link_libraries(_native PRIVATE brickcache_client)
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)

# The package as a wheel has it, for PYTHONPATH.
set(package ${PROJECT_BINARY_DIR}/python/brickcache)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package} EXPORT_COMPILE_COMMANDS ON
  COMPILE_WARNING_AS_ERROR ${BRICKCACHE_WERROR})
file(MAKE_DIRECTORY ${package}/_training)
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package}/bin SYMBOLIC)
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/brickcache brickcache/*.* brickcache/_training/*.py)
foreach(module ${modules})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/brickcache/${module} ${package}/${module} SYMBOLIC)
endforeach()
