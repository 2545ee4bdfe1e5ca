cmake_minimum_required(VERSION 3.25)
project(sunward VERSION 0.1.0 LANGUAGES CXX)

option(SUNWARD_BUILD_TESTS "Build the C++ tests" OFF)
option(CMAKE_UNITY_BUILD "Compile several files at once, which halves a whole build" ON)
option(SUNWARD_BUILD_PYTHON "Build the Python package's extension module" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 16)
# The hot loops are in generated code, so -O3 would only lengthen the build.
string(REPLACE -O3 -O2 CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

find_program(SUNWARD_CCACHE ccache)
if(SUNWARD_CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${SUNWARD_CCACHE})
endif()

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
set(SUNWARD_LAYERS
    core/base core/graph core/machine core/tile
    runtime
    compiler/import compiler/gemm compiler/rewrite compiler/schedule compiler/lower compiler/prove
    compiler/target compiler/compile
    analysis/bound analysis/measure analysis/profile
    tuning/verify tuning/judge tuning/knowledge tuning/chat tuning/optimize tuning/suites tuning/exam
    systems/memory systems/collectives systems/experts systems/serve
    systems/checkpoint systems/tables systems/fleet systems/agent
    app/report app/api app/cli)
foreach(folder IN LISTS SUNWARD_LAYERS)
  add_subdirectory(src/sunward/${folder})
endforeach()
# Under sanitizers, optimising these would take longer than their tests run.
foreach(layer import gemm profile suites report api cli)
  target_compile_options(sunward_${layer} PRIVATE $<$<CONFIG:Sanitize>:-O0>)
endforeach()
if(SUNWARD_BUILD_TESTS)
  add_subdirectory(tests/compiler/devices)
  add_subdirectory(tests/fuzz)
  add_subdirectory(tests/threads)
endif()

if(SUNWARD_BUILD_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE
                  COMMAND_ERROR_IS_FATAL ANY)
  find_package(nanobind CONFIG REQUIRED)
  add_subdirectory(python)
endif()

include(cmake/Install.cmake)
