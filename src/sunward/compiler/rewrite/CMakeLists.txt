sunward_layer(rewrite USES gemm)
