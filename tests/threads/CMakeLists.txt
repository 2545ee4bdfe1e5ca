sunward_test_program(threads thread_pool_test.cpp)
target_include_directories(test_threads PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_threads PRIVATE Threads::Threads)
add_test(NAME threads COMMAND test_threads)

# ThreadSanitizer cannot share a program with the others, so here it takes their place.
set(sanitizer $<$<CONFIG:Sanitize>:-fno-sanitize=all -fsanitize=thread>)
target_compile_options(test_threads PRIVATE ${sanitizer})
target_link_options(test_threads PRIVATE ${sanitizer})
