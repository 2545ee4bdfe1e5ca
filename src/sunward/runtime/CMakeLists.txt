sunward_layer(runtime USES base PUBLIC manifest.h model.h target.h
              LINKS nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
