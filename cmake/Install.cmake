# What is installed: the program, the libraries with their headers, and a CMake package.
# The target sunward_products builds those and the Python module, without the tests.

include(CMakePackageConfigHelpers)

# sunward_shared_library(<name> <layer>)
#
# Holds the layer and all that it uses, so that its users need none of our private dependencies.
function(sunward_shared_library name top)
  add_library(lib${name} SHARED)
  set_target_properties(lib${name} PROPERTIES OUTPUT_NAME ${name} LINKER_LANGUAGE CXX)
  target_include_directories(lib${name} INTERFACE ${PROJECT_SOURCE_DIR}/src)
  target_compile_features(lib${name} INTERFACE cxx_std_20)
  target_link_libraries(lib${name} PUBLIC fmt::fmt PRIVATE sunward_${top})
  get_target_property(layers sunward_${top} MAY_USE)
  foreach(layer IN LISTS layers)
    target_sources(lib${name} PRIVATE $<TARGET_OBJECTS:sunward_${layer}>)
  endforeach()
endfunction()

sunward_shared_library(sunward api)
sunward_shared_library(sunward_runtime runtime)
add_library(sunward::sunward ALIAS libsunward)
add_library(sunward::runtime ALIAS libsunward_runtime)

add_custom_target(sunward_products)
foreach(product libsunward libsunward_runtime sunward_program _core)
  if(TARGET ${product})
    add_dependencies(sunward_products ${product})
  endif()
endforeach()

# A wheel's data lands at the root of the environment, where CMake looks once its bin is on PATH.
if(SKBUILD)
  set(root ${SKBUILD_DATA_DIR})
  set(programs ${SKBUILD_SCRIPTS_DIR})
else()
  set(root .)
  set(programs bin)
endif()

install(TARGETS sunward_program DESTINATION ${programs})
install(TARGETS libsunward libsunward_runtime DESTINATION ${root}/lib)
file(GLOB public_headers CONFIGURE_DEPENDS ${SUNWARD_ROOT}/*.h)
install(FILES ${public_headers} DESTINATION ${root}/include/sunward)
write_basic_package_version_file(sunward-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/sunward-config.cmake ${PROJECT_BINARY_DIR}/sunward-config-version.cmake
        DESTINATION ${root}/lib/cmake/sunward)
