sunward_layer(tables USES memory PUBLIC arrow.h tables.h)
# A fused multiply-add would round differently from one CPU to the next.
target_compile_options(sunward_tables PRIVATE -fopenmp-simd -ffp-contract=off -fno-math-errno
                                              -fno-trapping-math -fno-strict-aliasing)

# A batch for each folder. The driver's classes have no namespace, so they must not meet ours in one.
set_target_properties(sunward_tables PROPERTIES UNITY_BUILD_MODE GROUP)
file(GLOB rows *.cpp data/*.cpp expressions/*.cpp)
file(GLOB operators operators/*.cpp)
file(GLOB fused fused/*.cpp)
file(GLOB cuda cuda/*.cpp)
foreach(group rows operators fused cuda)
  set_source_files_properties(${${group}} PROPERTIES UNITY_GROUP ${group})
endforeach()
set_source_files_properties(cuda/device.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
file(GLOB kernels CONFIGURE_DEPENDS cuda/kernels/*.h)
sunward_embed(tables ${kernels})
