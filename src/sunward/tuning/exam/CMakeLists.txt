sunward_layer(exam USES bound chat judge LINKS nlohmann_json::nlohmann_json)
sunward_embed(exam reward.py run_model.py)
