sunward_layer(suites USES optimize import LINKS nlohmann_json::nlohmann_json)
