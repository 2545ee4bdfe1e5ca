sunward_layer(runtime USES target LINKS nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
sunward_embed(runtime embedded/thread_pool.h embedded/driver.h embedded/model.h.in
              embedded/checksum.h embedded/cpu_instance.h
              embedded/device.h embedded/device_instance.h
              embedded/model_on_device.h.in embedded/cuda_blas.h embedded/cuda_device.h
              embedded/cuda_launcher.h embedded/opencl_device.h)
