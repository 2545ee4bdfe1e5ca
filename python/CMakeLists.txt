# In its own domain, our translation of exceptions does not reach other nanobind modules.
nanobind_add_module(_core NB_DOMAIN sunward NB_SUPPRESS_WARNINGS
                    agent.cpp arrays.cpp artifact_snapshot.cpp checkpoint.cpp experts.cpp fleet.cpp
                    groups.cpp module.cpp python_observer.cpp serving.cpp tables.cpp
                    tensors.cpp tiers.cpp trouble.cpp)
target_compile_options(_core PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
target_link_libraries(_core PRIVATE sunward_api sunward_checkpoint sunward_fleet)
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
install(TARGETS _core DESTINATION sunward)

# The same module for the Python of a GPU's machine, without building the layers again.
if(SUNWARD_BUNDLE_PYTHON_HEADERS)
  get_target_property(sources _core SOURCES)
  add_library(bundle_core MODULE EXCLUDE_FROM_ALL ${sources} ${NB_DIR}/src/nb_combined.cpp)
  set_target_properties(bundle_core PROPERTIES CXX_VISIBILITY_PRESET hidden UNITY_BUILD OFF)
  target_include_directories(bundle_core SYSTEM PRIVATE ${SUNWARD_BUNDLE_PYTHON_HEADERS}
                             ${NB_DIR}/include ${NB_DIR}/ext/robin_map/include)
  target_compile_definitions(bundle_core PRIVATE NB_DOMAIN=sunward)
  target_compile_options(bundle_core PRIVATE -fno-strict-aliasing)
  target_link_libraries(bundle_core PRIVATE sunward_api sunward_checkpoint sunward_fleet)
  target_link_options(bundle_core PRIVATE LINKER:--exclude-libs,ALL)
endif()
