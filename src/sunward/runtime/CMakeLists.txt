sunward_layer(runtime USES base PUBLIC manifest.h model.h module.h pool.h target.h
              LINKS nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
