function(spool_add_example name)
  add_executable(${name} ${ARGN})
  spool_set_flags(${name})
  target_link_libraries(${name} PRIVATE spool::spool)
endfunction()

add_library(example_progress OBJECT common/progress.cpp)
spool_set_flags(example_progress)
target_include_directories(example_progress PUBLIC .)
target_link_libraries(example_progress PUBLIC spool::spool CLI11::CLI11)

spool_add_example(first_program first_program.cpp)
spool_add_example(pinn pinn.cpp)
spool_add_example(classify classify.cpp)
spool_add_example(gpt gpt/main.cpp gpt/text.cpp)
set(with_progress classify gpt)

if(SPOOL_HAS_VISION)
  file(GLOB segment_sources CONFIGURE_DEPENDS segment/*.cpp)
  spool_add_example(segment ${segment_sources})
  target_link_libraries(segment PRIVATE spool::vision nlohmann_json::nlohmann_json)
  if(SPOOL_HAS_DISTRIBUTED)
    target_link_libraries(segment PRIVATE spool::distributed)
    set_source_files_properties(segment/team.cpp PROPERTIES COMPILE_DEFINITIONS SEGMENT_HAS_MPI)
  endif()
  list(APPEND with_progress segment)
endif()

foreach(example IN LISTS with_progress)
  target_link_libraries(${example} PRIVATE example_progress)
endforeach()

# Their own code needs no speed, and the parser of flags takes long to optimise.
set_source_files_properties(classify.cpp gpt/main.cpp segment/main.cpp PROPERTIES COMPILE_OPTIONS -O0)
