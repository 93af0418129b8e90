find_program(KEYWAY_NVCC nvcc HINTS ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
option(KEYWAY_CUDA "Build the cuda provider, where nvcc and cuDNN's headers are found" ON)
if(NOT KEYWAY_CUDA OR NOT KEYWAY_NVCC)
  return()
endif()

set(CUDAToolkit_NVCC_EXECUTABLE ${KEYWAY_NVCC} CACHE FILEPATH "")
find_package(CUDAToolkit 12 QUIET)
find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_path(CUBLAS_INCLUDE_DIR cublasLt.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(NOT CUDAToolkit_FOUND OR NOT CUDNN_INCLUDE_DIR OR NOT CUBLAS_INCLUDE_DIR)
  message(STATUS "The cuda provider needs CUDA 12, cuBLAS and cuDNN 9 or later, so it is left out")
  return()
endif()

# The kernels are one unit, since each unit spends seconds on CUDA's headers. nvcc is called by hand
# because CMake 3.25.1 cannot ask it for C++20. The driver compiles the PTX for cards other than
# Hopper.
keyway_glob(kernels *.cu)
list(TRANSFORM kernels REPLACE "(.+)" "#include \"\\1\"\n")
string(JOIN "" includes ${kernels})
file(CONFIGURE OUTPUT kernels.cu CONTENT "${includes}")
add_custom_command(OUTPUT kernels.o
  COMMAND ${KEYWAY_NVCC} -std=c++20 -O2 --extended-lambda --expt-relaxed-constexpr
          -gencode "arch=compute_80,code=[compute_80,sm_90]"
          -diag-suppress 177 # It does not see that the linker reads the lists of kernels.
          -Xcompiler -fPIC,-fvisibility=hidden,-fno-gnu-unique,-Wall
          $<$<BOOL:${KEYWAY_WERROR}>:--Werror=all-warnings>
          -I${PROJECT_SOURCE_DIR}/abi/include -I${PROJECT_SOURCE_DIR}/providers
          -MD -MF kernels.d -c ${CMAKE_CURRENT_BINARY_DIR}/kernels.cu -o kernels.o
  DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/kernels.cu
  DEPFILE kernels.d
  COMMAND_EXPAND_LISTS VERBATIM)

keyway_glob(sources *.cpp)
keyway_bundled_provider(cuda ${sources} kernels.o)
keyway_unity(keyway_cuda)
target_include_directories(keyway_cuda SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR} ${CUBLAS_INCLUDE_DIR})
target_link_libraries(keyway_cuda PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
# cuBLASLt and cuDNN are opened on first use, and the toolkit's folder is searched for them too.
set_target_properties(keyway_cuda PROPERTIES
  BUILD_RPATH ${CUDAToolkit_LIBRARY_DIR} INSTALL_RPATH ${CUDAToolkit_LIBRARY_DIR})
