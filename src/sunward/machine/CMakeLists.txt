pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET GLOBAL hwloc>=2.5)
find_package(tomlplusplus REQUIRED GLOBAL)
sunward_layer(machine USES base LINKS PkgConfig::hwloc tomlplusplus::tomlplusplus)
