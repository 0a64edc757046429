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
spool_add_example(unet unet/main.cpp)
spool_add_example(classify classify.cpp)
spool_add_example(gpt gpt/main.cpp gpt/text.cpp)

file(GLOB chapters CONFIGURE_DEPENDS course/*.cpp)
foreach(chapter IN LISTS chapters)
  string(REGEX REPLACE ".*/([0-9])_[a-z_]+\\.cpp" "course_\\1" name ${chapter})
  spool_add_example(${name} ${chapter})
endforeach()

foreach(example IN ITEMS classify gpt)
  target_link_libraries(${example} PRIVATE example_progress)
endforeach()

# Their own code needs no speed, and the parser of flags takes long to optimise.
set_source_files_properties(${chapters} classify.cpp gpt/main.cpp PROPERTIES COMPILE_OPTIONS -O0)
