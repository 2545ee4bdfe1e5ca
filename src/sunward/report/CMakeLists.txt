sunward_layer(report USES optimize LINKS nlohmann_json::nlohmann_json)
sunward_embed(report report.css)
