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
target_link_libraries(classify PRIVATE example_progress)

if(UTF8PROC_INCLUDE_DIR AND UTF8PROC_LIBRARY)
  spool_add_example(gpt gpt/main.cpp gpt/text.cpp)
  target_include_directories(gpt SYSTEM PRIVATE ${UTF8PROC_INCLUDE_DIR})
  target_link_libraries(gpt PRIVATE example_progress ${UTF8PROC_LIBRARY})
else()
  message(WARNING "The gpt example is left out: it needs utf8proc")
endif()

file(GLOB chapters CONFIGURE_DEPENDS course/*.cpp)
foreach(chapter IN LISTS chapters)
  string(REGEX REPLACE ".*/([0-9])_[a-z_]+\\.cpp" "course_\\1" name ${chapter})
  spool_add_example(${name} ${chapter})
endforeach()

# Their own code needs no speed, and the parser of flags takes long to optimise.
set_source_files_properties(${chapters} classify.cpp gpt/main.cpp PROPERTIES COMPILE_OPTIONS -O0)
