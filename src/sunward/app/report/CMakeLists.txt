sunward_layer(report USES suites exam experts tables agent LINKS nlohmann_json::nlohmann_json)
sunward_embed(report report.css report.js)
