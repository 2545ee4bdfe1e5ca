# What is installed: the program, the library with its headers, and the CMake package for it.
# The target sunward_products builds those and the Python module, without the tests.

include(CMakePackageConfigHelpers)

# One shared library holds every layer but the command line, so that its users need none of our
# private dependencies to link.
add_library(sunward_library SHARED)
add_library(sunward::sunward ALIAS sunward_library)
set_target_properties(sunward_library PROPERTIES OUTPUT_NAME sunward LINKER_LANGUAGE CXX)
target_include_directories(sunward_library INTERFACE ${PROJECT_SOURCE_DIR}/src)
target_compile_features(sunward_library INTERFACE cxx_std_20)
target_link_libraries(sunward_library PUBLIC fmt::fmt)
foreach(layer IN LISTS SUNWARD_LAYERS)
  if(NOT layer STREQUAL cli)
    target_sources(sunward_library PRIVATE $<TARGET_OBJECTS:sunward_${layer}>)
    target_link_libraries(sunward_library PRIVATE sunward_${layer})
  endif()
endforeach()

add_custom_target(sunward_products)
foreach(product sunward_library sunward_program _core)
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
install(TARGETS sunward_library DESTINATION ${root}/lib)
install(DIRECTORY src/sunward DESTINATION ${root}/include
        FILES_MATCHING PATTERN *.h PATTERN cli EXCLUDE)
write_basic_package_version_file(sunward-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/sunward-config.cmake ${PROJECT_BINARY_DIR}/sunward-config-version.cmake
        DESTINATION ${root}/lib/cmake/sunward)
