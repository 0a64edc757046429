if(SPOOL_HAS_CUDA_TOOLKIT)
  file(GLOB host_sources CONFIGURE_DEPENDS *.cpp)
  list(FILTER host_sources EXCLUDE REGEX "/absent\\.cpp$")
  if(SPOOL_HAS_CUDNN)
    list(FILTER host_sources EXCLUDE REGEX "/cudnn_absent\\.cpp$")
  else()
    list(FILTER host_sources EXCLUDE REGEX "/cudnn\\.cpp$")
  endif()
  add_library(spool_cuda_host OBJECT EXCLUDE_FROM_ALL ${host_sources})
  spool_set_library_flags(spool_cuda_host)
  target_include_directories(spool_cuda_host SYSTEM PUBLIC ${SPOOL_CUDA_INCLUDES})
  target_compile_definitions(spool_cuda_host PUBLIC ${SPOOL_CUDA_DEFINITIONS})
  target_link_libraries(spool_cuda_host PUBLIC fmt::fmt)
endif()

if(NOT SPOOL_HAS_CUDA)
  target_sources(spool PRIVATE absent.cpp)
  return()
endif()

file(GLOB kernel_sources CONFIGURE_DEPENDS *.cu)
# nvcc spends most of its time on headers, so as one file the kernels compile six times as fast.
# Names in their unnamed namespaces must therefore differ.
list(TRANSFORM kernel_sources REPLACE "(.+)" "#include \"\\1\"\n")
list(JOIN kernel_sources "" includes)
file(CONFIGURE OUTPUT kernels.cu CONTENT "${includes}")
add_library(spool_cuda_kernels OBJECT ${CMAKE_CURRENT_BINARY_DIR}/kernels.cu)
set_target_properties(spool_cuda_kernels PROPERTIES
  CUDA_STANDARD 20 POSITION_INDEPENDENT_CODE ON
  # They are linted as the emulator builds them, since clang-tidy cannot read nvcc's flags.
  EXPORT_COMPILE_COMMANDS OFF)
target_include_directories(spool_cuda_kernels PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(spool_cuda_kernels PRIVATE SPOOL_BUILDING_LIBRARY)
# The host compiler's warnings come from the emulator's build. Here they would fire in CUDA's headers.
target_compile_options(spool_cuda_kernels PRIVATE -Werror=cross-execution-space-call
  $<$<BOOL:${SPOOL_WERROR}>:-Werror=all-warnings>)

target_sources(spool PRIVATE $<TARGET_OBJECTS:spool_cuda_host> $<TARGET_OBJECTS:spool_cuda_kernels>)
# The static runtime lets a program start where nothing of CUDA is installed.
target_link_libraries(spool PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
