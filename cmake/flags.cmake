# The flags of every target in this project. None of them reaches a program that uses Spool.
function(spool_set_flags target)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic $<$<BOOL:${SPOOL_WERROR}>:-Werror>)
  if(SPOOL_SANITIZE)
    target_compile_options(${target} PRIVATE
      -fsanitize=${SPOOL_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    target_link_options(${target} PRIVATE -fsanitize=${SPOOL_SANITIZE})
  endif()
endfunction()

# g++ clears a Shape with `rep stos`, which takes longer to start than a small op takes to run.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(SPOOL_SMALL_FILL_FLAGS -mstringop-strategy=libcall)
endif()

# The flags of the libraries themselves.
function(spool_set_library_flags target)
  spool_set_flags(${target})
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_definitions(${target} PRIVATE SPOOL_BUILDING_LIBRARY)
  target_compile_options(${target} PRIVATE -fno-semantic-interposition ${SPOOL_SMALL_FILL_FLAGS})
  target_include_directories(${target}
    PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
    PRIVATE ${PROJECT_SOURCE_DIR}/src)
endfunction()

# The flags of the CPU kernels. They keep IEEE values: there is no -ffast-math.
set(SPOOL_KERNEL_FLAGS
  -ffp-contract=fast -fno-math-errno -fno-trapping-math
  -fwrapv # Integer tensors wrap on overflow.
  -Wno-ignored-attributes) # Packets are template arguments.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # g++ 12 warns inside its own AVX-512 headers.
  list(APPEND SPOOL_KERNEL_FLAGS -Wno-uninitialized -Wno-maybe-uninitialized)
endif()
if(SPOOL_NATIVE AND NOT CMAKE_CROSSCOMPILING)
  include(CheckCXXCompilerFlag)
  check_cxx_compiler_flag(-march=native SPOOL_HAS_MARCH_NATIVE)
  if(SPOOL_HAS_MARCH_NATIVE)
    list(APPEND SPOOL_KERNEL_FLAGS -march=native)
  endif()
endif()
