# What `cmake --install`, the Debian package and the wheel hold.
if(SKBUILD)
  install(TARGETS _native LIBRARY DESTINATION brickcache)
  install(TARGETS brickcache brickcached RUNTIME DESTINATION brickcache/bin)
  return()
endif()

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS brickcache brickcached)
install(TARGETS brickcache_c brickcache_cxx EXPORT libraries INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES client/c/brickcache.h TYPE INCLUDE)
install(FILES client/brickcache.h client/device_view.h client/interrupt_check.h client/view.h
  DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/brickcache/client)
install(FILES proto/error.h proto/geometry.h proto/request.h proto/value_range.h proto/volume.h
  DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/brickcache/proto)

set(folder ${CMAKE_INSTALL_LIBDIR}/cmake/brickcache)
install(EXPORT libraries NAMESPACE brickcache:: FILE brickcache-config.cmake DESTINATION ${folder})
write_basic_package_version_file(brickcache-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/brickcache-config-version.cmake DESTINATION ${folder})

file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
foreach(library brickcache brickcache++)
  configure_file(packaging/library.pc.in ${library}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${library}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()

foreach(program brickcache brickcached)
  install(FILES packaging/completion.bash RENAME ${program} DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
endforeach()
install(DIRECTORY packaging/systemd/ DESTINATION lib/systemd/user)
install(FILES README.md CHANGELOG.md TYPE DOC)
install(DIRECTORY docs examples TYPE DOC PATTERN __pycache__ EXCLUDE)
install(DIRECTORY packaging/prometheus DESTINATION ${CMAKE_INSTALL_DOCDIR}/packaging)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The brickcache developers" CACHE STRING "The Debian package's maintainer")
set(CPACK_PACKAGE_DESCRIPTION "The daemon, its command, and the C and C++ client libraries with their headers.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
include(CPack)
