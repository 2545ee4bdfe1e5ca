pkg_check_modules(seccomp REQUIRED IMPORTED_TARGET GLOBAL libseccomp)
sunward_layer(judge USES verify LINKS nlohmann_json::nlohmann_json PkgConfig::seccomp)
