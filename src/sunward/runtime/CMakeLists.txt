sunward_layer(runtime USES target LINKS nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
sunward_embed(runtime embedded/thread_pool.h embedded/driver.h embedded/model.h.in)
