add_executable(bench bench.cpp workloads.cpp)
target_include_directories(bench PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(bench PRIVATE CLI11::CLI11)
add_executable(overhead overhead.cpp)
add_executable(scaling scaling.cpp)
add_executable(sweep sweep.cpp)

foreach(program IN ITEMS bench overhead scaling sweep)
  spool_set_flags(${program})
  target_link_libraries(${program} PRIVATE spool::spool)
endforeach()

# For libtorch.py, which times the compiler by itself.
set(flags $<TARGET_FILE:spool> -lfmt -lz -fopenmp)
if(SPOOL_HAS_CUDA)
  list(APPEND flags $<TARGET_FILE:CUDA::cudart_static>)
endif()
list(JOIN flags "\n" flags)
file(GENERATE OUTPUT link_flags.txt CONTENT "${flags}")
