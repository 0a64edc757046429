# Each dependency is the host project's if it has the target, or else the installed one, or else a
# pinned release that is downloaded.

include(FetchContent)

# spool_fetch(NAME SHA256 URL...) unpacks a release, without reading its CMake files, into `source`.
function(spool_fetch name hash)
  if(NOT SPOOL_FETCH)
    message(FATAL_ERROR "Spool needs ${name}. Install it, or let SPOOL_FETCH download it.")
  endif()
  message(NOTICE "${name} is not installed, so Spool takes it from ${ARGV2}")
  FetchContent_Declare(spool_${name} URL ${ARGN} URL_HASH SHA256=${hash} SOURCE_SUBDIR none)
  FetchContent_MakeAvailable(spool_${name})
  string(TOLOWER ${name} name)
  set(source ${spool_${name}_SOURCE_DIR} PARENT_SCOPE)
endfunction()

# spool_need_headers(TARGET PACKAGE LEAST_VERSION INCLUDE_FOLDER SHA256 URL)
macro(spool_need_headers target package least folder hash url)
  if(NOT TARGET ${target})
    # With no version, since some packages take one to exclude their later major versions.
    find_package(${package} CONFIG QUIET)
    if(${package}_FOUND AND ${package}_VERSION VERSION_LESS ${least})
      message(FATAL_ERROR "Spool needs ${package} ${least} or later, not ${${package}_VERSION}. "
        "To download one, pass -DCMAKE_DISABLE_FIND_PACKAGE_${package}=ON.")
    endif()
  endif()
  if(NOT TARGET ${target})
    spool_fetch(${package} ${hash} ${url})
    add_library(${target} INTERFACE IMPORTED)
    target_include_directories(${target} INTERFACE ${source}/${folder})
  endif()
endmacro()

find_package(Threads REQUIRED)

spool_need_headers(Eigen3::Eigen Eigen3 3.4 .
  b4c198460eba6f28d34894e3a5710998818515104d6e74e5cc331ce31e46e626
  https://gitlab.com/libeigen/eigen/-/archive/3.4.0/eigen-3.4.0.tar.bz2)
spool_need_headers(nlohmann_json::nlohmann_json nlohmann_json 3.10 include
  0d8ef5af7f9794e3263480193c491549b2ba6cc74bb018906202ada498a79406
  https://github.com/nlohmann/json/archive/v3.11.3.tar.gz)
if(SPOOL_EXAMPLES)
  spool_need_headers(CLI11::CLI11 CLI11 2 include
    46eef3101da70852ec7af026e09d485ccee81813331c8c6052d39344443b83da
    https://github.com/CLIUtils/CLI11/archive/v2.7.2.tar.gz)
  # Without it, gpt and segment are left out.
  find_path(UTF8PROC_INCLUDE_DIR utf8proc.h)
  find_library(UTF8PROC_LIBRARY utf8proc)
endif()
if(SPOOL_TESTS)
  spool_need_headers(doctest::doctest doctest 2.4 .
    632ed2c05a7f53fa961381497bf8069093f0d6628c5f26286161fbd32a560186
    https://github.com/doctest/doctest/archive/v2.4.11.tar.gz)
endif()

# Spool's headers include fmt's, so a downloaded one is built, and installed, as a library of its own.
if(NOT TARGET fmt::fmt)
  find_package(fmt 9 CONFIG QUIET)
endif()
if(NOT TARGET fmt::fmt)
  spool_fetch(fmt ea7de4299689e12b6dddd392f9896f08fb0777ac7168897a244a6d6085043fea
    https://github.com/fmtlib/fmt/archive/12.1.0.tar.gz)
  set(SPOOL_FETCHED_FMT ON)
  block()
    set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
    set(CMAKE_POSITION_INDEPENDENT_CODE ON)
    set(FMT_INSTALL ${SPOOL_INSTALL})
    add_subdirectory(${source} fmt SYSTEM)
  endblock()
endif()

# A downloaded zlib's reader is compiled into Spool, under names that cannot meet another zlib's.
if(NOT TARGET ZLIB::ZLIB)
  find_package(ZLIB QUIET)
endif()
if(NOT TARGET ZLIB::ZLIB)
  spool_fetch(zlib bb329a0a2cd0274d05519d61c667c062e06990d72e125ee2dfa8de64f0119d16
    https://github.com/madler/zlib/releases/download/v1.3.2/zlib-1.3.2.tar.gz
    https://zlib.net/fossils/zlib-1.3.2.tar.gz)
  set(SPOOL_FETCHED_ZLIB ${source})
endif()

# The optional components take their libraries from the system. With AUTO, one is left out without them.
macro(spool_choose component needs)
  set(SPOOL_HAS_${component} OFF)
  if(${ARGN})
    set(SPOOL_HAS_${component} ON)
  elseif(SPOOL_${component} STREQUAL "AUTO")
    message(STATUS "SPOOL_${component} is left out: it needs ${needs}")
  else()
    message(FATAL_ERROR "SPOOL_${component} is ${SPOOL_${component}}, but it needs ${needs}.")
  endif()
endmacro()

if(SPOOL_VISION)
  find_package(PNG QUIET)
  find_package(JPEG QUIET)
  find_package(TIFF 4.5 QUIET)
  find_package(SDL2 CONFIG QUIET)
  find_path(STB_INCLUDE_DIR stb/stb_image.h)
  find_package(BZip2 QUIET)
  # Debian's CMake package for it names files that it does not install.
  find_path(NIFTI_INCLUDE_DIR nifti2_io.h PATH_SUFFIXES nifti)
  find_library(NIFTI_LIBRARY nifti2)
  spool_choose(VISION "libpng, libjpeg, libtiff 4.5, SDL 2, stb_image, libbz2 and nifti_clib 3"
    PNG_FOUND AND JPEG_FOUND AND TIFF_FOUND AND TARGET SDL2::SDL2 AND STB_INCLUDE_DIR
    AND BZIP2_FOUND AND NIFTI_INCLUDE_DIR AND NIFTI_LIBRARY)
endif()
if(SPOOL_ONNX)
  find_package(Protobuf QUIET)
  find_path(ONNX_INCLUDE_DIR onnx/onnx-ml.pb.h)
  find_library(ONNX_PROTO_LIBRARY onnx_proto)
  spool_choose(ONNX "protobuf and ONNX 1.12 or later" TARGET protobuf::libprotobuf AND ONNX_INCLUDE_DIR AND ONNX_PROTO_LIBRARY)
endif()
if(SPOOL_DISTRIBUTED)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI 3 QUIET COMPONENTS CXX)
  spool_choose(DISTRIBUTED "MPI 3 or later" MPI_CXX_FOUND)
endif()
