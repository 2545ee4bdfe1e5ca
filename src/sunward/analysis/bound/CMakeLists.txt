sunward_layer(bound USES graph machine LINKS tomlplusplus::tomlplusplus)

if(SUNWARD_BUILD_TESTS)
  add_executable(mapping_time EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/mapping_time.cpp)
  target_link_libraries(mapping_time PRIVATE sunward_bound)
endif()
