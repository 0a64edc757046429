add_executable(spool_interop_tests eigen_test.cpp)
spool_set_test_flags(spool_interop_tests)
target_link_libraries(spool_interop_tests PRIVATE spool::spool spool_test_support Eigen3::Eigen)
spool_add_test(interop spool_interop_tests interop)

# examples/embed is a project of its own, which scripts/check-consumer builds. This tells the linter how.
add_library(spool_embed_sources OBJECT EXCLUDE_FROM_ALL
  ${PROJECT_SOURCE_DIR}/examples/embed/fit_conductivity.cpp ${PROJECT_SOURCE_DIR}/examples/embed/heat.cpp
  ../consumer/host_eigen.cpp)
spool_set_test_flags(spool_embed_sources)
target_link_libraries(spool_embed_sources PRIVATE Eigen3::Eigen)

find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h)
if(NOT DLPACK_INCLUDE_DIR)
  message(STATUS "DLPack is not tested: its header is not installed")
  return()
endif()
target_sources(spool_interop_tests PRIVATE dlpack_test.cpp)
target_include_directories(spool_interop_tests SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR})

function(has_numpy result python)
  execute_process(COMMAND ${python} -c "from numpy import from_dlpack" RESULT_VARIABLE lacks OUTPUT_QUIET ERROR_QUIET)
  if(lacks)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()
find_program(NUMPY_PYTHON python3 VALIDATOR has_numpy)
if(NUMPY_PYTHON AND NOT SPOOL_SANITIZE)
  add_library(spool_dlpack_bridge MODULE dlpack_bridge.cpp)
  spool_set_test_flags(spool_dlpack_bridge)
  target_include_directories(spool_dlpack_bridge SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR})
  target_link_libraries(spool_dlpack_bridge PRIVATE spool::spool)
  add_test(NAME dlpack-numpy
    COMMAND ${NUMPY_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/dlpack_peers.py $<TARGET_FILE:spool_dlpack_bridge>)
endif()
