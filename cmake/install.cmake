include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/spool)

install(TARGETS spool EXPORT spool-targets)
install(EXPORT spool-targets NAMESPACE spool:: DESTINATION ${package_dir})
if(SPOOL_VISION)
  install(TARGETS spool_vision EXPORT spool-vision-targets)
  install(EXPORT spool-vision-targets NAMESPACE spool:: DESTINATION ${package_dir})
endif()
if(TARGET segment)
  install(TARGETS segment)
endif()
install(DIRECTORY include/spool TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)

configure_package_config_file(cmake/spool-config.cmake.in spool-config.cmake INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(spool-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/spool-config.cmake ${PROJECT_BINARY_DIR}/spool-config-version.cmake
  DESTINATION ${package_dir})
