# A project of its own, which uses an installed Spool:
#
#   cmake -S examples/embed -B embed -DCMAKE_PREFIX_PATH=WHERE_SPOOL_IS && cmake --build embed

cmake_minimum_required(VERSION 3.25.1)
project(embed LANGUAGES CXX)

find_package(spool REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)

add_executable(fit_conductivity fit_conductivity.cpp heat.cpp)
target_link_libraries(fit_conductivity PRIVATE spool::spool Eigen3::Eigen)

include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  if(CMAKE_VERSION VERSION_LESS 3.25.2) # It does not know nvcc's flag yet.
    set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
    set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  endif()
  add_executable(own_kernel own_kernel.cpp softsign.cu)
  set_target_properties(own_kernel PROPERTIES CUDA_STANDARD 20)
  target_link_libraries(own_kernel PRIVATE spool::spool)
endif()
