sunward_layer(optimize USES check profile knowledge llm LINKS nlohmann_json::nlohmann_json)
set(manuals tile.md graph.md gemm.md check.md bench.md)
list(TRANSFORM manuals PREPEND ${PROJECT_SOURCE_DIR}/docs/)
sunward_embed(optimize ${manuals})
