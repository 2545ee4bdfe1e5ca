sunward_layer(graph USES base)
