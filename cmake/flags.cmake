# The flags of every target in this project. None of them reaches a program that uses Spool.
function(spool_set_flags target)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic $<$<BOOL:${SPOOL_WERROR}>:-Werror>)
  if(SPOOL_UNITY) # g++ takes a source that is included for a header.
    target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  endif()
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

# The flags of the libraries' code. Only what the public headers declare is visible outside.
function(spool_set_library_flags target)
  spool_set_flags(${target})
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON UNITY_BUILD OFF)
  target_compile_definitions(${target} PRIVATE SPOOL_BUILDING_LIBRARY)
  target_compile_options(${target} PRIVATE -fno-semantic-interposition ${SPOOL_SMALL_FILL_FLAGS}
    $<$<CONFIG:>:-O3 -DNDEBUG>) # For a host project that has chosen no build type.
  target_include_directories(${target} BEFORE
    PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
    PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_BINARY_DIR}/src/generated)
endfunction()

# spool_unite(VARIABLE NAME) replaces a list of sources by one file for each of their folders, which
# includes them. The private names of a folder's files must therefore differ.
function(spool_unite variable name)
  if(NOT SPOOL_UNITY)
    return()
  endif()
  set(units)
  foreach(source IN LISTS ${variable})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME folder)
    set(unit ${name}_${folder})
    list(APPEND units ${unit})
    string(APPEND text_of_${unit} "#include \"${source}\"\n")
  endforeach()
  list(REMOVE_DUPLICATES units)
  foreach(unit IN LISTS units)
    file(CONFIGURE OUTPUT unity/${unit}.cpp CONTENT "${text_of_${unit}}")
  endforeach()
  list(TRANSFORM units REPLACE ".+" "${CMAKE_CURRENT_BINARY_DIR}/unity/\\0.cpp")
  set(${variable} ${units} PARENT_SCOPE)
endfunction()

# spool_add_library(TARGET PUBLIC_NAME SOURCE...) makes spool::PUBLIC_NAME.
function(spool_add_library target name)
  add_library(${target} ${ARGN})
  add_library(spool::${name} ALIAS ${target})
  spool_set_library_flags(${target})
  # Releases keep the source API. They do not keep the binary one, so each has its own soname.
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name} DEFINE_SYMBOL ""
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  if(BUILD_SHARED_LIBS AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
    target_link_options(${target} PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
  endif()
endfunction()

# The flags of the CPU kernels. They keep IEEE values: there is no -ffast-math.
set(SPOOL_KERNEL_FLAGS
  -ffp-contract=fast -fno-math-errno -fno-trapping-math
  -fwrapv # Integer tensors wrap on overflow.
  -Wno-ignored-attributes # Packets are template arguments.
  -DEIGEN_FAST_MATH=0 # Eigen's "fast" square root is approximate, and wrong at infinity.
  # In another namespace, the linker cannot swap our Eigen's functions for a host program's, which
  # may be of another version, or compiled for packets of another width.
  -DEigen=SpoolEigen)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # g++ 12 warns inside its own AVX-512 headers.
  list(APPEND SPOOL_KERNEL_FLAGS -Wno-uninitialized -Wno-maybe-uninitialized)
endif()
set(SPOOL_KERNEL_MARCH "${SPOOL_MARCH}")
if(NOT SPOOL_MARCH AND SPOOL_NATIVE AND NOT CMAKE_CROSSCOMPILING)
  include(CheckCXXCompilerFlag)
  check_cxx_compiler_flag(-march=native SPOOL_HAS_MARCH_NATIVE)
  if(SPOOL_HAS_MARCH_NATIVE)
    set(SPOOL_KERNEL_MARCH native)
  endif()
endif()
if(SPOOL_KERNEL_MARCH)
  list(APPEND SPOOL_KERNEL_FLAGS -march=${SPOOL_KERNEL_MARCH})
endif()
