# Two programs on the installed C++ library. docs/runtime/library.md says how to build them.
cmake_minimum_required(VERSION 3.25)
project(library_example LANGUAGES CXX)
find_package(sunward REQUIRED)

add_executable(compile compile.cpp)
target_link_libraries(compile PRIVATE sunward::sunward)

# It needs no compiler, prover or network library.
add_executable(run run.cpp)
target_link_libraries(run PRIVATE sunward::runtime)
