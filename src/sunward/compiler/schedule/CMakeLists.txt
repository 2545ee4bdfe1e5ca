sunward_layer(schedule USES machine rewrite tile)
