sunward_layer(bound USES graph machine)
