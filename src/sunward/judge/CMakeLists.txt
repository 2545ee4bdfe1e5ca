sunward_layer(judge USES runtime measure LINKS nlohmann_json::nlohmann_json)
sunward_embed(judge embedded/emulated_main.h)
