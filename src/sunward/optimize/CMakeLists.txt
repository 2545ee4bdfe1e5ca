sunward_layer(optimize USES check profile)
