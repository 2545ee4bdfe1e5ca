find_package(tomlplusplus REQUIRED GLOBAL)
sunward_layer(machine USES base LINKS tomlplusplus::tomlplusplus)

file(GLOB catalogue CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} catalogue/*.toml)
sunward_embed(machine ${catalogue})
list(TRANSFORM catalogue REPLACE "catalogue/(.*)\\.toml" "{\"\\1\",\n#include \"\\1.toml.text\"\n},\n")
list(JOIN catalogue "" entries)
file(CONFIGURE OUTPUT embedded/catalogue.list CONTENT "@entries@" @ONLY)
