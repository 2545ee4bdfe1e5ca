find_package(CURL REQUIRED)
sunward_layer(chat USES measure LINKS CURL::libcurl nlohmann_json::nlohmann_json)
