find_package(doctest REQUIRED)
find_package(fmt REQUIRED)

set(suites core autograd ops cpu nn optim io)
if(SPOOL_VISION)
  list(APPEND suites vision)
endif()
if(TARGET segment)
  list(APPEND suites segment)
endif()

add_executable(spool_tests main.cpp support.cpp huge/huge_test.cpp)
spool_set_flags(spool_tests)
target_include_directories(spool_tests PRIVATE . ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(spool_tests PRIVATE $<IF:$<BOOL:${SPOOL_VISION}>,spool::vision,spool::spool> doctest::doctest)
target_compile_definitions(spool_tests PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS SPOOL_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
# Tests compile several times faster like this. What they test is optimised as usual.
target_compile_options(spool_tests PRIVATE -O0)
if(TARGET segment)
  add_dependencies(spool_tests segment)
  target_compile_definitions(spool_tests PRIVATE SPOOL_SEGMENT="$<TARGET_FILE:segment>")
endif()

# One CTest test for each folder, which holds one doctest suite of the same name.
foreach(suite IN LISTS suites)
  file(GLOB suite_sources CONFIGURE_DEPENDS ${suite}/*.cpp)
  target_sources(spool_tests PRIVATE ${suite_sources})
  add_test(NAME ${suite} COMMAND spool_tests --test-suite=${suite})
  set_tests_properties(${suite} PROPERTIES FAIL_REGULAR_EXPRESSION "test cases: +0 ")
endforeach()

# The plain loops that the kernels are compared with do real work.
set_source_files_properties(cpu/reference.cpp support.cpp PROPERTIES COMPILE_OPTIONS -O2)

add_test(NAME refused_at_compile_time
  COMMAND ${CMAKE_COMMAND} -DCOMPILER=${CMAKE_CXX_COMPILER} -DINCLUDE=${PROJECT_SOURCE_DIR}/include
    "-DFMT_INCLUDE=$<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>"
    -P ${CMAKE_CURRENT_SOURCE_DIR}/compile/check.cmake)
