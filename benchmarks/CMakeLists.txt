add_library(benchmark_workloads OBJECT workloads.cpp)
spool_set_flags(benchmark_workloads)
target_include_directories(benchmark_workloads PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(benchmark_workloads PRIVATE spool::spool)

add_executable(bench bench.cpp)
target_link_libraries(bench PRIVATE benchmark_workloads CLI11::CLI11)
add_executable(overhead overhead.cpp)
add_executable(scaling scaling.cpp)
add_executable(sweep sweep.cpp)

foreach(program IN ITEMS bench overhead scaling sweep)
  spool_set_flags(${program})
  target_link_libraries(${program} PRIVATE spool::spool)
endforeach()

if(SPOOL_HAS_DISTRIBUTED)
  add_executable(data_parallel data_parallel.cpp)
  spool_set_flags(data_parallel)
  target_link_libraries(data_parallel PRIVATE benchmark_workloads spool::distributed)
endif()

add_executable(peak peak.cpp)
spool_set_flags(peak)
target_compile_options(peak PRIVATE ${SPOOL_KERNEL_FLAGS})
target_link_libraries(peak PRIVATE Eigen3::Eigen)

# For libtorch.py, which times the compiler by itself.
set(flags $<TARGET_FILE:spool> -lfmt -lz -pthread)
if(SPOOL_HAS_CUDA)
  list(APPEND flags $<TARGET_FILE:CUDA::cudart_static>)
endif()
list(JOIN flags "\n" flags)
file(GENERATE OUTPUT link_flags.txt CONTENT "${flags}")
