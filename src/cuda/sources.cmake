# Adds the CUDA backend, or its absence, to the target `spool`.

if(NOT SPOOL_HAS_CUDA)
  target_sources(spool PRIVATE cuda/absent.cpp)
  return()
endif()

set(host_sources ${SPOOL_CUDA_HOST_SOURCES})
spool_unite(host_sources host)
target_sources(spool PRIVATE ${host_sources})
set_source_files_properties(${host_sources} PROPERTIES COMPILE_DEFINITIONS "${SPOOL_CUDA_DEFINITIONS}")
target_include_directories(spool SYSTEM PRIVATE ${SPOOL_CUDA_INCLUDES})
# The static runtime lets a program start where nothing of CUDA is installed.
target_link_libraries(spool PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})

# nvcc spends most of its time on headers, so as one file the kernels compile six times as fast.
# Names in their unnamed namespaces must therefore differ.
file(GLOB includes CONFIGURE_DEPENDS cuda/*.cu)
list(TRANSFORM includes REPLACE "(.+)" "#include \"\\1\"\n")
list(JOIN includes "" includes)
file(CONFIGURE OUTPUT kernels.cu CONTENT "${includes}")

# nvcc is called by hand: enabling CMake's CUDA language would settle it for a host project too.
# The host compiler's warnings come from the emulator's build. Here they would fire in CUDA's headers.
# nvcc takes an assignment to a Tensor for a discarded result (2810).
add_custom_command(OUTPUT kernels.cu.o DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/kernels.cu DEPFILE kernels.cu.d
  COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${SPOOL_NVCC} -O3 -DNDEBUG -DSPOOL_BUILDING_LIBRARY
    -Xcompiler=-fPIC,-fvisibility=hidden -Werror=cross-execution-space-call -diag-suppress=2810
    $<$<BOOL:${SPOOL_WERROR}>:-Werror=all-warnings> -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/src
    -I${PROJECT_BINARY_DIR}/src/generated
    -MD -MF kernels.cu.d -c kernels.cu -o kernels.cu.o
  COMMENT "Building the CUDA kernels" COMMAND_EXPAND_LISTS VERBATIM)
target_sources(spool PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/kernels.cu.o)
