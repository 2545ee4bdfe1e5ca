sunward_test_program(fuzz fuzz_test.cpp)
target_link_libraries(test_fuzz PRIVATE sunward_bound sunward_gemm sunward_import sunward_tile)
add_test(NAME fuzz COMMAND test_fuzz)

if(NOT CMAKE_BUILD_TYPE STREQUAL Sanitize)
  target_link_libraries(test_fuzz PRIVATE sunward_profile)
  return()
endif()

# The layers of the last few parsers need the whole compiler, which would take minutes to build
# again with sanitizers. So this takes only the files that those parsers are made of.
set(root ${PROJECT_SOURCE_DIR}/src/sunward)
file(GLOB readers CONFIGURE_DEPENDS ${root}/profile/readers/*.cpp)
set(others ${root}/measure/timing.cpp ${root}/runtime/manifest.cpp ${root}/target/backend.cpp)
set_source_files_properties(${others} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_library(late_parsers STATIC EXCLUDE_FROM_ALL ${readers} ${root}/profile/operator_names.cpp
                                                 ${root}/profile/recording.cpp ${others})
target_compile_options(late_parsers PRIVATE -O0)
target_link_libraries(late_parsers PRIVATE sunward_bound nlohmann_json::nlohmann_json ZLIB::ZLIB
                                           ${SUNWARD_CSV})
target_link_libraries(test_fuzz PRIVATE late_parsers)
