sunward_layer(experts USES import collectives LINKS nlohmann_json::nlohmann_json)
target_compile_options(sunward_experts PRIVATE -fopenmp-simd)
# The driver's classes have no namespace, so they must not meet ours in one batch.
set_source_files_properties(cuda/gpu.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
sunward_embed(experts call.h balancer.h cuda/arguments.h cuda/tile_product.h cuda/layer_kernel.h
              cuda/plan_kernel.h cuda/warp_step.h cuda/warpgroup_step.h)
