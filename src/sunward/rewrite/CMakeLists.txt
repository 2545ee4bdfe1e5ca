sunward_layer(rewrite USES graph)
