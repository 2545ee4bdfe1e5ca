sunward_layer(api USES import report LINKS nlohmann_json::nlohmann_json)
