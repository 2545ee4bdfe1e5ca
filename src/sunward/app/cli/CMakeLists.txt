find_package(CLI11 REQUIRED)
sunward_layer(cli USES api LINKS CLI11::CLI11 nlohmann_json::nlohmann_json)

add_executable(sunward_program main.cpp)
set_target_properties(sunward_program PROPERTIES OUTPUT_NAME sunward)
target_link_libraries(sunward_program PRIVATE sunward_cli)
