# A program on the installed table operators. docs/systems/tables.md says how to build it.
cmake_minimum_required(VERSION 3.25)
project(tables_example LANGUAGES CXX)
find_package(sunward REQUIRED)

add_executable(totals totals.cpp)
target_link_libraries(totals PRIVATE sunward::sunward)
