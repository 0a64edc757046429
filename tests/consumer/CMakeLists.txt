# A project of a user's. scripts/check-install copies it, with first_program.cpp, out of the checkout.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

find_package(spool 0.1 REQUIRED COMPONENTS vision)
add_compile_options(-Wall -Wextra -Wpedantic -Werror)

add_executable(first_program first_program.cpp)
target_link_libraries(first_program PRIVATE spool::spool)

add_executable(read_back read_back.cpp)
target_link_libraries(read_back PRIVATE spool::vision)
