sunward_layer(bound USES graph machine LINKS tomlplusplus::tomlplusplus)
