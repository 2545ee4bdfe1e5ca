find_package(Protobuf REQUIRED)
find_package(Python REQUIRED COMPONENTS Interpreter)

# The schema comes from the onnx Python package, which is current where system packages are not.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
          "import importlib.util as u; print(u.find_spec('onnx').submodule_search_locations[0])"
  OUTPUT_VARIABLE onnx_package OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT EXISTS "${onnx_package}/onnx.proto")
  message(FATAL_ERROR "ONNX's schema was not found. Run `${Python_EXECUTABLE} -m pip install onnx`, "
                      "or set Python_EXECUTABLE to a Python that has that package.")
endif()

# Under our own package and file name, it cannot clash with another ONNX in the same process.
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(READ "${onnx_package}/onnx.proto" schema)
string(REPLACE "package onnx;" "package sunward.onnx.proto;" schema "${schema}")
file(CONFIGURE OUTPUT ${generated}/sunward_onnx.proto CONTENT "@schema@" @ONLY)
add_custom_command(
  OUTPUT ${generated}/sunward_onnx.pb.cc ${generated}/sunward_onnx.pb.h
  COMMAND protobuf::protoc --cpp_out=lite:. sunward_onnx.proto
  WORKING_DIRECTORY ${generated}
  DEPENDS ${generated}/sunward_onnx.proto)

add_custom_target(sunward_onnx_schema DEPENDS ${generated}/sunward_onnx.pb.h)

sunward_layer(import USES graph)
add_dependencies(sunward_import sunward_onnx_schema)
target_sources(sunward_import PRIVATE ${generated}/sunward_onnx.pb.cc)
target_include_directories(sunward_import SYSTEM PUBLIC $<BUILD_INTERFACE:${generated}>)
target_link_libraries(sunward_import PUBLIC protobuf::libprotobuf-lite)
