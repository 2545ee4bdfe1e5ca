cmake_minimum_required(VERSION 3.25)
project(sunward VERSION 0.1.0 LANGUAGES CXX)

option(SUNWARD_BUILD_TESTS "Build the C++ tests" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
if(SUNWARD_BUILD_TESTS)
  find_package(GTest REQUIRED)
  enable_testing()
endif()

include(cmake/Layers.cmake)

# In order: a layer may use only those before it.
foreach(layer base graph import machine bound rewrite tile schedule lower target runtime measure
              judge optimize report cli)
  if(EXISTS ${PROJECT_SOURCE_DIR}/src/sunward/${layer}/CMakeLists.txt)
    add_subdirectory(src/sunward/${layer})
  endif()
endforeach()
