pkg_check_modules(libzip REQUIRED IMPORTED_TARGET GLOBAL libzip)
sunward_layer(base LINKS PkgConfig::libzip)
target_link_libraries(sunward_base PUBLIC fmt::fmt Threads::Threads)
target_compile_definitions(sunward_base PUBLIC SUNWARD_VERSION="${PROJECT_VERSION}")
