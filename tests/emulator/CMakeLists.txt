find_package(Boost CONFIG QUIET COMPONENTS context)
if(NOT SPOOL_HAS_CUDA_TOOLKIT OR NOT TARGET Boost::context OR SPOOL_SANITIZE MATCHES thread)
  if(NOT SPOOL_CUDA_EMULATOR STREQUAL "AUTO")
    message(FATAL_ERROR "The CUDA emulator needs the CUDA Toolkit and Boost.Context.")
  endif()
  message(STATUS "The CUDA emulator is not built: it needs the CUDA Toolkit and Boost.Context")
  return()
endif()

file(GLOB emulator_sources CONFIGURE_DEPENDS *.cpp)
file(GLOB kernel_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/cuda/*.cu)
file(GLOB planted_sources CONFIGURE_DEPENDS ../emulated/*.cu ${PROJECT_SOURCE_DIR}/examples/embed/*.cu)
spool_unite(kernel_sources device)

# The library's own objects, with the kernels compiled for the host and a stand-in for CUDA.
add_library(spool_emulator OBJECT ${emulator_sources} ${kernel_sources})
if(NOT SPOOL_HAS_CUDA)
  target_sources(spool_emulator PRIVATE ${SPOOL_CUDA_HOST_SOURCES})
endif()
spool_set_library_flags(spool_emulator)
target_include_directories(spool_emulator PRIVATE ..)
target_include_directories(spool_emulator SYSTEM PUBLIC ${SPOOL_CUDA_INCLUDES})
target_compile_definitions(spool_emulator PUBLIC ${SPOOL_CUDA_DEFINITIONS})
target_compile_options(spool_emulator PRIVATE -fopenmp-simd)
target_link_libraries(spool_emulator PUBLIC fmt::fmt Boost::context Threads::Threads ZLIB::ZLIB ${CMAKE_DL_LIBS}
  INTERFACE "$<FILTER:$<TARGET_OBJECTS:spool>,EXCLUDE,/(kernels\\.cu|absent\\.cpp)\\.o$>")
target_link_options(spool_emulator INTERFACE LINKER:--wrap=dlopen,--wrap=dlsym)

add_executable(spool_emulated_tests ${planted_sources})
spool_set_test_flags(spool_emulated_tests)
spool_add_suites(spool_emulated_tests emulated)
add_dependencies(spool_emulated_tests spool)
target_link_libraries(spool_emulated_tests PRIVATE spool_emulator spool_test_cases spool_test_support)

set(device_flags -include ${CMAKE_CURRENT_SOURCE_DIR}/device_code.hpp -Wno-unknown-pragmas
  -fno-strict-aliasing -fwrapv)
set_source_files_properties(${kernel_sources} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${device_flags};-O1")
set_source_files_properties(${planted_sources} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${device_flags}")

function(spool_add_emulated_test name suites)
  spool_add_test(cuda-emulated/${name} spool_emulated_tests ${suites} SPOOL_TEST_ROUNDS=0.3 ${ARGN})
endfunction()

foreach(suite IN LISTS device_suites ITEMS gpu emulated)
  spool_add_emulated_test(${suite} ${suite} SPOOL_TEST_DEVICE=cuda)
endforeach()
# Again with the other path of convolution, threads in another order, and allocations of exact size.
foreach(suite IN ITEMS ops kernels nn)
  spool_add_emulated_test(${suite}-strict ${suite}
    SPOOL_TEST_DEVICE=cuda SPOOL_TEST_CUDNN=0 SPOOL_EMULATOR_SEED=1 SPOOL_CUDA_CACHE=0)
endforeach()
foreach(part IN ITEMS driver new-driver gpu kernels cublas cudnn bfloat16)
  spool_add_emulated_test(without-${part} missing SPOOL_EMULATOR_MISSING=${part})
endforeach()
