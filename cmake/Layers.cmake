set(SUNWARD_ROOT ${PROJECT_SOURCE_DIR}/src/sunward)
set(SUNWARD_RULES ${PROJECT_BINARY_DIR}/layers.cmake)
file(WRITE ${SUNWARD_RULES} "")
add_custom_target(sunward_check_includes
                  ${CMAKE_COMMAND} -DRULES=${SUNWARD_RULES} -DROOT=${SUNWARD_ROOT}
                  -P ${CMAKE_CURRENT_LIST_DIR}/CheckIncludes.cmake)

# sunward_layer(<name> [USES <layer>...] [PUBLIC <header>...] [LINKS <target>...])
#
# Makes the library sunward_<name> of the sources in the calling folder, and the test program
# test_<name> of those in the same folder under tests/. A layer can use only layers declared before
# it, and include only what it uses. Its public headers lie in src/sunward, and are installed.
function(sunward_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "USES;PUBLIC;LINKS")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  add_library(sunward_${name} STATIC ${sources})
  add_dependencies(sunward_${name} sunward_check_includes)
  target_include_directories(sunward_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>)
  target_compile_options(sunward_${name} PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
  target_link_libraries(sunward_${name} PRIVATE ${layer_LINKS})
  set(may_use ${name})
  foreach(used IN LISTS layer_USES)
    if(NOT TARGET sunward_${used})
      message(FATAL_ERROR "Layer ${name} cannot use ${used}, which comes after it")
    endif()
    target_link_libraries(sunward_${name} PUBLIC sunward_${used})
    get_target_property(inherited sunward_${used} MAY_USE)
    list(APPEND may_use ${inherited})
  endforeach()
  list(REMOVE_DUPLICATES may_use)
  set_target_properties(sunward_${name} PROPERTIES MAY_USE "${may_use}")
  file(RELATIVE_PATH folder ${SUNWARD_ROOT} ${CMAKE_CURRENT_SOURCE_DIR})
  file(APPEND ${SUNWARD_RULES} "list(APPEND layers ${name})\nset(${name}_folder ${folder})\n"
       "set(${name}_public \"${layer_PUBLIC}\")\nset(${name}_may_use \"${may_use}\")\n")

  file(GLOB_RECURSE tests CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/${folder}/*.cpp)
  if(SUNWARD_BUILD_TESTS AND tests)
    sunward_test_program(${name} ${tests})
    target_link_libraries(test_${name} PRIVATE sunward_${name})
    add_test(NAME ${name} COMMAND test_${name})
  endif()
endfunction()

# sunward_test_program(<name> <source>...)
function(sunward_test_program name)
  add_executable(test_${name} ${ARGN})
  target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_definitions(test_${name} PRIVATE EXAMPLES_FOLDER="${PROJECT_SOURCE_DIR}/examples")
  target_link_libraries(test_${name} PRIVATE GTest::gmock GTest::gtest_main)
  # Optimising the assertions would take longer than running them does.
  target_compile_options(test_${name} PRIVATE -O0)
endfunction()

# sunward_embed(<layer> <file>...)
#
# Lets the layer's sources write `#include "<file>.text"` for a string literal of that file.
function(sunward_embed layer)
  foreach(file IN LISTS ARGN)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
    file(READ ${file} text)
    get_filename_component(name ${file} NAME)
    file(CONFIGURE OUTPUT embedded/${name}.text CONTENT "R\"embedded(@text@)embedded\"\n" @ONLY)
  endforeach()
  target_include_directories(sunward_${layer} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/embedded)
endfunction()
