sunward_layer(measure USES base machine)
# These loops must reach the hardware's limit in every kind of build.
set_source_files_properties(probe_kernels.cpp PROPERTIES COMPILE_OPTIONS
                            "-O2;-ffp-contract=fast;-fno-sanitize=all")
