# find_package(sunward) gives the target sunward::sunward.
#
# CMake's own export would record the temporary folder in which a wheel is built.

include(CMakeFindDependencyMacro)
find_dependency(fmt)

if(NOT TARGET sunward::sunward)
  get_filename_component(sunward_PREFIX "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(sunward::sunward SHARED IMPORTED)
  set_target_properties(sunward::sunward PROPERTIES
                        IMPORTED_LOCATION "${sunward_PREFIX}/lib/libsunward.so"
                        INTERFACE_INCLUDE_DIRECTORIES "${sunward_PREFIX}/include"
                        INTERFACE_COMPILE_DEFINITIONS "SUNWARD_VERSION=\"${sunward_VERSION}\""
                        INTERFACE_COMPILE_FEATURES cxx_std_20
                        INTERFACE_LINK_LIBRARIES fmt::fmt)
endif()
