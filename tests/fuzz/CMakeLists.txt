sunward_test_program(fuzz fuzz_test.cpp)
target_link_libraries(test_fuzz PRIVATE sunward_bound sunward_fleet sunward_gemm sunward_import sunward_runtime
                                        sunward_tile)
add_test(NAME fuzz COMMAND test_fuzz)

if(NOT CMAKE_BUILD_TYPE STREQUAL Sanitize)
  target_link_libraries(test_fuzz PRIVATE sunward_agent sunward_experts sunward_profile)
  return()
endif()

# The layers of the last few parsers need the whole compiler, which would take minutes to build
# again with sanitizers. So this takes only the files that those parsers are made of.
set(analysis ${SUNWARD_ROOT}/analysis)
set(near_memory ${SUNWARD_ROOT}/systems/experts/near_memory)
file(GLOB readers CONFIGURE_DEPENDS ${analysis}/profile/readers/*.cpp)
set_source_files_properties(${analysis}/measure/timing.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_library(late_parsers STATIC EXCLUDE_FROM_ALL ${readers} ${analysis}/measure/timing.cpp
            ${analysis}/profile/operator_names.cpp ${analysis}/profile/recording.cpp
            ${near_memory}/mixture.cpp ${near_memory}/trace.cpp)
target_compile_options(late_parsers PRIVATE -O0)
target_link_libraries(late_parsers PRIVATE sunward_bound sunward_import nlohmann_json::nlohmann_json
                                           ZLIB::ZLIB ${SUNWARD_CSV})

set(agent ${SUNWARD_ROOT}/systems/agent)
file(GLOB plan_language CONFIGURE_DEPENDS ${agent}/language/*.cpp ${agent}/check/*.cpp)
add_library(plan_parsers STATIC EXCLUDE_FROM_ALL ${plan_language} ${agent}/schema.cpp ${agent}/tools.cpp)
target_compile_options(plan_parsers PRIVATE -O0)
target_link_libraries(plan_parsers PRIVATE sunward_base nlohmann_json::nlohmann_json ${PCRE2_LIBRARIES})
target_link_libraries(test_fuzz PRIVATE late_parsers plan_parsers)
