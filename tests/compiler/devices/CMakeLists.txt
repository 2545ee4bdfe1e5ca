# Imitations of NVIDIA's libraries, under their names. Programs without sanitizers load them too.
add_library(cuda_host SHARED cuda_host/driver.cpp cuda_host/nvrtc.cpp cuda_host/threads.cpp)
add_library(cuda_host_blas SHARED cuda_host/blas.cpp)
set_target_properties(cuda_host PROPERTIES OUTPUT_NAME cuda SOVERSION 1 UNITY_BUILD OFF)
set_target_properties(cuda_host_blas PROPERTIES OUTPUT_NAME cublasLt SOVERSION 13)
target_link_libraries(cuda_host_blas PRIVATE cuda_host)
set(places CUDA_HOST_SOURCE="${CMAKE_CURRENT_SOURCE_DIR}/cuda_host"
           CUDA_HOST_BINARY="${CMAKE_CURRENT_BINARY_DIR}/cuda_host")
foreach(library cuda_host cuda_host_blas)
  set_target_properties(${library} PROPERTIES LIBRARY_OUTPUT_DIRECTORY cuda_host)
  target_compile_definitions(${library} PRIVATE ${places})
  target_compile_options(${library} PRIVATE -fno-sanitize=all)
  target_link_options(${library} PRIVATE -fno-sanitize=all)
endforeach()

file(GLOB tests CONFIGURE_DEPENDS *.cpp)
sunward_test_program(devices ${tests})
target_link_libraries(test_devices PRIVATE sunward_optimize sunward_experts sunward_tables)
# The test program lies outside the Python environment, where Sunward would look for CUTLASS.
execute_process(COMMAND ${Python_EXECUTABLE} -c "import site; print(site.getsitepackages()[0])"
                OUTPUT_VARIABLE packages OUTPUT_STRIP_TRAILING_WHITESPACE)
target_compile_definitions(test_devices PRIVATE ${places}
                           CUTLASS_PACKAGE="${packages}/cutlass_library/source")
add_dependencies(test_devices cuda_host cuda_host_blas)

# A process keeps the first driver that it loads, so each kind of device gets its own.
foreach(device OpenCl Oclgrind CudaHost RealGpu Nvrtc Cutlass Mutations CpuModule)
  add_test(NAME ${device} COMMAND test_devices --gtest_filter=${device}*)
endforeach()
# The longest start first, so that no core waits for them at the end.
set_tests_properties(CudaHost OpenCl PROPERTIES COST 100)
