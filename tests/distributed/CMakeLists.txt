add_library(spool_distributed_cases OBJECT collectives_test.cpp failures_test.cpp training_test.cpp)
spool_set_test_flags(spool_distributed_cases)
target_link_libraries(spool_distributed_cases PUBLIC MPI::MPI_CXX)

add_executable(spool_distributed_tests)
add_executable(spool_job job.cpp)
spool_set_test_flags(spool_distributed_tests)
spool_set_test_flags(spool_job)
target_link_libraries(spool_distributed_tests PRIVATE spool_distributed_cases spool_test_support spool::distributed)
target_link_libraries(spool_job PRIVATE spool::distributed)

# spool_add_ranks_test(NAME RANKS PROGRAM [VARIABLE=VALUE...])
function(spool_add_ranks_test name ranks program)
  spool_add_test(distributed/${name} "${MPIEXEC_EXECUTABLE};-n;${ranks};$<TARGET_FILE:${program}>" distributed
    ${mpi_environment} ${ARGN})
endfunction()
spool_add_ranks_test(two 2 spool_distributed_tests)
spool_add_ranks_test(four 4 spool_distributed_tests)

add_test(NAME distributed/jobs
  COMMAND ${CMAKE_COMMAND} -DMPIEXEC=${MPIEXEC_EXECUTABLE} -DJOB=$<TARGET_FILE:spool_job>
    -P ${CMAKE_CURRENT_SOURCE_DIR}/jobs.cmake)
set_tests_properties(distributed/jobs PROPERTIES LABELS distributed ENVIRONMENT "${mpi_environment}")

if(SPOOL_HAS_CUDA)
  spool_add_ranks_test(cuda 2 spool_distributed_tests SPOOL_TEST_DEVICE=cuda)
  set_tests_properties(distributed/cuda PROPERTIES SKIP_RETURN_CODE 77)
endif()

if(TARGET spool_emulator AND SPOOL_HAS_NCCL AND NOT BUILD_SHARED_LIBS)
  add_executable(spool_emulated_ranks nccl_stand_in.cpp nccl_test.cpp ${PROJECT_SOURCE_DIR}/src/distributed/nccl/nccl.cpp
    "$<FILTER:$<TARGET_OBJECTS:spool_distributed>,EXCLUDE,/nccl/>")
  spool_set_test_flags(spool_emulated_ranks)
  target_include_directories(spool_emulated_ranks SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  target_compile_definitions(spool_emulated_ranks PRIVATE ${SPOOL_NCCL_DEFINITIONS})
  set_source_files_properties(${PROJECT_SOURCE_DIR}/src/distributed/nccl/nccl.cpp PROPERTIES
    COMPILE_DEFINITIONS SPOOL_BUILDING_LIBRARY)
  target_link_libraries(spool_emulated_ranks PRIVATE spool_emulator spool_distributed_cases spool_test_support)
  add_dependencies(spool_emulated_ranks spool)
  # The emulator has two GPUs, so four ranks share them, and must go through the host.
  spool_add_ranks_test(nccl 2 spool_emulated_ranks SPOOL_TEST_DEVICE=cuda)
  spool_add_ranks_test(shared-gpus 4 spool_emulated_ranks SPOOL_TEST_DEVICE=cuda)
  spool_add_ranks_test(without-nccl 2 spool_emulated_ranks SPOOL_TEST_DEVICE=cuda SPOOL_EMULATOR_MISSING=nccl)
  spool_add_test(distributed/without-kernels spool_emulated_ranks unusable ${mpi_environment} SPOOL_EMULATOR_MISSING=kernels)
endif()
