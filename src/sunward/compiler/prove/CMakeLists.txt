pkg_check_modules(z3 REQUIRED IMPORTED_TARGET GLOBAL z3)
sunward_layer(prove USES schedule lower LINKS PkgConfig::z3)
