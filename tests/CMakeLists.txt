# Each folder holds one doctest suite of the same name. These run again on each kind of CUDA device.
set(device_suites core autograd inspect ops kernels nn optim data io)

function(spool_set_test_flags target)
  spool_set_flags(${target})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/include
    ${PROJECT_SOURCE_DIR}/src ${PROJECT_BINARY_DIR}/src/generated ${PROJECT_SOURCE_DIR}/examples)
  target_link_libraries(${target} PRIVATE doctest::doctest fmt::fmt nlohmann_json::nlohmann_json)
  target_compile_definitions(${target} PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS SPOOL_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  # Tests compile several times faster like this. What they test is optimised as usual.
  target_compile_options(${target} PRIVATE -O0)
endfunction()

function(spool_add_suites target)
  foreach(suite IN LISTS ARGN)
    file(GLOB suite_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/${suite}/*.cpp)
    if(BUILD_SHARED_LIBS) # These reach past the public API, which is all that it exports.
      list(FILTER suite_sources EXCLUDE REGEX "/(core/cores|core/memory|optim/faults|gpu/parity)_test\\.cpp$")
    endif()
    target_sources(${target} PRIVATE ${suite_sources})
  endforeach()
endfunction()

# spool_add_test(NAME PROGRAM SUITES [VARIABLE=VALUE...]). A NAME of LABEL/REST gets that label.
function(spool_add_test name program suites)
  add_test(NAME ${name} COMMAND ${program} --test-suite=${suites})
  set_tests_properties(${name} PROPERTIES TIMEOUT 1200 FAIL_REGULAR_EXPRESSION "test cases: +0 " ENVIRONMENT "${ARGN}")
  if(name MATCHES "^([^/]+)/")
    set_tests_properties(${name} PROPERTIES LABELS ${CMAKE_MATCH_1})
  endif()
endfunction()

add_library(spool_test_support OBJECT main.cpp support.cpp)
spool_set_test_flags(spool_test_support)
add_library(spool_test_cases OBJECT)
spool_set_test_flags(spool_test_cases)
spool_add_suites(spool_test_cases ${device_suites} gpu huge onnx pretrained)
# The plain loops that the kernels are compared with do real work.
set_source_files_properties(kernels/reference.cpp support.cpp PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
target_precompile_headers(spool_test_cases PRIVATE support.hpp)

add_executable(spool_tests $<TARGET_OBJECTS:spool_test_cases> $<TARGET_OBJECTS:spool_test_support>)
spool_set_test_flags(spool_tests)
target_link_libraries(spool_tests PRIVATE spool::spool)
target_precompile_headers(spool_tests PRIVATE support.hpp <filesystem> <nlohmann/json.hpp>)
set(suites ${device_suites})
if(SPOOL_HAS_VISION)
  list(APPEND suites vision)
  spool_add_suites(spool_tests vision)
  target_link_libraries(spool_tests PRIVATE spool::vision)
endif()
if(TARGET segment)
  list(APPEND suites segment)
  spool_add_suites(spool_tests segment)
  add_dependencies(spool_tests segment)
  target_link_libraries(spool_tests PRIVATE segment_tools segment_model)
  target_compile_definitions(spool_tests PRIVATE SPOOL_SEGMENT="$<TARGET_FILE:segment>")
  if(SPOOL_HAS_DISTRIBUTED)
    set_source_files_properties(segment/ranks_test.cpp PROPERTIES COMPILE_DEFINITIONS SPOOL_MPIEXEC="${MPIEXEC_EXECUTABLE}")
  endif()
endif()
if(TARGET gpt)
  list(APPEND suites examples)
  spool_add_suites(spool_tests examples)
  add_dependencies(spool_tests classify gpt)
  target_compile_definitions(spool_tests PRIVATE SPOOL_PROGRAMS="$<TARGET_FILE_DIR:gpt>")
endif()
foreach(suite IN LISTS suites)
  spool_add_test(${suite} spool_tests ${suite})
endforeach()
if(TARGET segment)
  foreach(data IN ITEMS aerial exif pngsuite)
    spool_add_test(real-data/${data} spool_tests ${data})
    set_tests_properties(real-data/${data} PROPERTIES SKIP_REGULAR_EXPRESSION "test cases: +0 ")
  endforeach()
endif()

# Lets Open MPI 4 and 5 run in a container, with more ranks than cores. It never frees all its memory.
set(mpi_environment OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
  PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe OMPI_MCA_hwloc_base_binding_policy=none
  OMPI_MCA_pml=ob1 OMPI_MCA_btl=^tcp,openib,ofi,uct)
if(TARGET segment)
  set_tests_properties(segment PROPERTIES ENVIRONMENT "${mpi_environment}")
endif()
list(APPEND mpi_environment OMP_NUM_THREADS=1 LSAN_OPTIONS=detect_leaks=0)

add_executable(spool_heap_tests heap/heap_test.cpp $<TARGET_OBJECTS:spool_test_support>)
spool_set_test_flags(spool_heap_tests)
target_include_directories(spool_heap_tests PRIVATE ${PROJECT_SOURCE_DIR}/benchmarks)
target_link_libraries(spool_heap_tests PRIVATE spool::spool)
spool_add_test(heap spool_heap_tests heap)

# scripts/fuzz builds this. The target only tells the linter how.
add_library(spool_fuzz_target OBJECT EXCLUDE_FROM_ALL fuzz/parsers.cpp)
spool_set_test_flags(spool_fuzz_target)

# scripts/check-docs opens what this writes in a browser.
add_executable(make_pages page/make_pages.cpp)
spool_set_test_flags(make_pages)
target_link_libraries(make_pages PRIVATE spool::spool)

if(TARGET pinn AND NOT SPOOL_SANITIZE)
  add_test(NAME pinn COMMAND pinn)
  set_tests_properties(pinn PROPERTIES PASS_REGULAR_EXPRESSION "exact solution: 0\\.00[0-9]")
endif()

if(TARGET unet AND NOT SPOOL_SANITIZE)
  add_test(NAME unet COMMAND unet)
  set_tests_properties(unet PROPERTIES PASS_REGULAR_EXPRESSION "new images: 0\\.(8[5-9]|9)")
endif()

add_test(NAME refused_at_compile_time
  COMMAND ${CMAKE_COMMAND} -DCOMPILER=${CMAKE_CXX_COMPILER} -DINCLUDE=${PROJECT_SOURCE_DIR}/include
    "-DFMT_INCLUDE=$<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>"
    -P ${CMAKE_CURRENT_SOURCE_DIR}/compile/check.cmake)

if(SPOOL_HAS_CUDA)
  list(JOIN device_suites , all)
  spool_add_test(cuda/all spool_tests ${all},gpu SPOOL_TEST_DEVICE=cuda)
  spool_add_test(cuda/without-cudnn spool_tests ops,kernels,nn SPOOL_TEST_DEVICE=cuda SPOOL_TEST_CUDNN=0)
  set_tests_properties(cuda/all cuda/without-cudnn PROPERTIES SKIP_RETURN_CODE 77)
endif()

add_subdirectory(interop)
if(SPOOL_CUDA_EMULATOR)
  add_subdirectory(emulator)
endif()
if(SPOOL_HAS_DISTRIBUTED)
  add_subdirectory(distributed)
endif()
