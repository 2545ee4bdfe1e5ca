sunward_layer(target USES gemm lower runtime LINKS ${CMAKE_DL_LIBS})
sunward_embed(target cpu/prelude.h cpu/narrow.h cpu/dots.h rvv/rvv.h simt/scalars.h cuda/cuda_prelude.h cuda/ptx.h
              opencl/opencl_prelude.h cuda/cutlass/product_terms.h cuda/cutlass/product_common.h
              cuda/cutlass/product_sm80.h cuda/cutlass/product_sm90.h)

if(SUNWARD_BUILD_TESTS)
  # For bench/rvv.py.
  add_executable(rvv_cycles ${PROJECT_SOURCE_DIR}/bench/rvv_cycles.cpp)
  target_link_libraries(rvv_cycles PRIVATE sunward_target)
endif()
