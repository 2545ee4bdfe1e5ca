pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
sunward_layer(agent USES chat LINKS nlohmann_json::nlohmann_json PkgConfig::PCRE2)
