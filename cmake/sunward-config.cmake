# find_package(sunward) gives two targets: sunward::sunward, and sunward::runtime for a program that
# only loads and runs models.
#
# CMake's own export would record the temporary folder in which a wheel is built.

include(CMakeFindDependencyMacro)
find_dependency(fmt)

function(sunward_import target file)
  get_filename_component(prefix "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../../.." ABSOLUTE)
  add_library(${target} SHARED IMPORTED)
  set_target_properties(${target} PROPERTIES
                        IMPORTED_LOCATION "${prefix}/lib/${file}"
                        INTERFACE_INCLUDE_DIRECTORIES "${prefix}/include"
                        INTERFACE_COMPILE_DEFINITIONS "SUNWARD_VERSION=\"${sunward_VERSION}\""
                        INTERFACE_COMPILE_FEATURES cxx_std_20
                        INTERFACE_LINK_LIBRARIES fmt::fmt)
endfunction()

if(NOT TARGET sunward::sunward)
  sunward_import(sunward::sunward libsunward.so)
  sunward_import(sunward::runtime libsunward_runtime.so)
endif()
