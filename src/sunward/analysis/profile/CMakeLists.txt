find_package(ZLIB REQUIRED GLOBAL)
find_library(SUNWARD_CSV csv REQUIRED)
sunward_layer(profile USES bound compile measure LINKS nlohmann_json::nlohmann_json ZLIB::ZLIB ${SUNWARD_CSV})
