sunward_layer(compile USES prove target PUBLIC compile.h LINKS nlohmann_json::nlohmann_json)
file(GLOB embedded CONFIGURE_DEPENDS ${SUNWARD_ROOT}/runtime/embedded/*)
sunward_embed(compile ${embedded})
