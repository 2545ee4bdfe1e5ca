sunward_layer(gemm USES graph machine)
