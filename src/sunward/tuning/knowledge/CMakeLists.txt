find_package(SQLiteCpp REQUIRED)
sunward_layer(knowledge USES schedule LINKS SQLiteCpp nlohmann_json::nlohmann_json)
sunward_embed(knowledge starter.jsonl)
