find_package(fmt 9 REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)

# The library is made of object libraries, which the tests link again around the CUDA emulator.

file(GLOB kernel_sources CONFIGURE_DEPENDS cpu/*.cpp)
file(GLOB sources CONFIGURE_DEPENDS core/*.cpp autograd/*.cpp ops/*.cpp nn/*.cpp optim/*.cpp data/*.cpp io/*.cpp)
add_library(spool_common OBJECT ${kernel_sources} ${sources})
spool_set_library_flags(spool_common)
target_link_libraries(spool_common PUBLIC fmt::fmt PRIVATE OpenMP::OpenMP_CXX Threads::Threads ZLIB::ZLIB
  Eigen3::Eigen nlohmann_json::nlohmann_json)
set_source_files_properties(${kernel_sources} PROPERTIES
  COMPILE_OPTIONS "${SPOOL_KERNEL_FLAGS}"
  # Eigen's "fast math" square root is approximate, and wrong at infinity.
  COMPILE_DEFINITIONS EIGEN_FAST_MATH=0)

add_library(spool $<TARGET_OBJECTS:spool_common>)
add_library(spool::spool ALIAS spool)
spool_set_library_flags(spool)
set_target_properties(spool PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(spool PUBLIC fmt::fmt PRIVATE OpenMP::OpenMP_CXX Threads::Threads ZLIB::ZLIB)

add_subdirectory(cuda)

if(SPOOL_VISION)
  find_package(PNG REQUIRED)
  find_package(JPEG REQUIRED)
  find_package(TIFF 4.5 REQUIRED)
  find_path(STB_INCLUDE_DIR stb/stb_image.h REQUIRED)
  file(GLOB vision_sources CONFIGURE_DEPENDS vision/*.cpp)
  add_library(spool_vision ${vision_sources})
  add_library(spool::vision ALIAS spool_vision)
  set_target_properties(spool_vision PROPERTIES EXPORT_NAME vision)
  spool_set_library_flags(spool_vision)
  target_link_libraries(spool_vision PUBLIC spool PRIVATE PNG::PNG JPEG::JPEG TIFF::TIFF)
  target_include_directories(spool_vision SYSTEM PRIVATE ${STB_INCLUDE_DIR})
endif()
