add_executable(bench bench.cpp)
spool_set_flags(bench)
target_include_directories(bench PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(bench PRIVATE spool::spool CLI11::CLI11)

add_executable(scaling scaling.cpp)
spool_set_flags(scaling)
target_link_libraries(scaling PRIVATE spool::spool)
