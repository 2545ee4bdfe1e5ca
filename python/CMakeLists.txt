# In its own domain, our translation of exceptions does not reach other nanobind modules.
nanobind_add_module(_core NB_DOMAIN sunward NB_SUPPRESS_WARNINGS
                    arrays.cpp artifact_snapshot.cpp module.cpp python_observer.cpp trouble.cpp)
target_compile_options(_core PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
target_link_libraries(_core PRIVATE sunward_cli)
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
install(TARGETS _core DESTINATION sunward)
