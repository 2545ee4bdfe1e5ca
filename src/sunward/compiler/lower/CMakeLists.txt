sunward_layer(lower USES tile)
