sunward_layer(tile USES graph)
