# The .deb and the tarball. scripts/package makes them.

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_VENDOR Spool)
set(CPACK_PACKAGE_CONTACT Spool)
set(CPACK_PACKAGE_FILE_NAME spool-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DESCRIPTION "The C++20 library, its headers, and the segment program.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libfmt-dev (>= 9)")

# Only in a shared library is the order of linking ours, which the check of the CPU relies on.
if(SPOOL_KERNEL_MARCH STREQUAL "native" OR NOT BUILD_SHARED_LIBS)
  set(CPACK_PROJECT_CONFIG_FILE ${PROJECT_BINARY_DIR}/refuse-package.cmake)
  file(WRITE ${CPACK_PROJECT_CONFIG_FILE} [[message(FATAL_ERROR
    "This build is static, or for this machine's CPU alone. To make packages, run scripts/package.")]])
endif()
include(CPack)
