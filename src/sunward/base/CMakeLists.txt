sunward_layer(base)
target_link_libraries(sunward_base PUBLIC fmt::fmt Threads::Threads)
target_compile_definitions(sunward_base PUBLIC SUNWARD_VERSION="${PROJECT_VERSION}")
