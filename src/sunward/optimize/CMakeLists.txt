sunward_layer(optimize USES bound schedule judge)
