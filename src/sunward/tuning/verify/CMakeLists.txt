sunward_layer(verify USES compile measure LINKS nlohmann_json::nlohmann_json)
file(GLOB embedded CONFIGURE_DEPENDS embedded/*.h)
sunward_embed(verify ${embedded})
