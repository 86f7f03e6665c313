# What is installed: the Python package's native files in a wheel, and else what C users need.

if(SKBUILD)
  install(TARGETS gradsan gradsan_cli DESTINATION gradsan)
  install(TARGETS gradsan_cli DESTINATION "${SKBUILD_SCRIPTS_DIR}")
  install(FILES python/_gradsan_autoload.py DESTINATION .)
  return()
endif()

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# Releases only add to gradsan.h, so any later one serves a program that was built for this one.
set_target_properties(gradsan PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION 0)
target_include_directories(gradsan INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

install(TARGETS gradsan EXPORT gradsan)
install(TARGETS gradsan_cli)
install(FILES include/gradsan.h TYPE INCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/gradsan)
install(EXPORT gradsan NAMESPACE gradsan:: FILE gradsan-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(gradsan-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/gradsan-config-version.cmake" DESTINATION ${package_folder})

# Paths relative to the .pc file stay right under `cmake --install --prefix`.
file(RELATIVE_PATH include_from_lib "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(cmake/gradsan.pc.in gradsan.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/gradsan.pc" DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
