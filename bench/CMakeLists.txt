# Each source file is a program of its own: build/bench/<name>.
file(GLOB programs CONFIGURE_DEPENDS *.cpp)
if(NOT CBLAS_LIBRARY MATCHES "openblas")
  list(FILTER programs EXCLUDE REGEX "/gemm\\.cpp$")
endif()
foreach(program IN LISTS programs)
  cmake_path(GET program STEM name)
  add_executable(bench_${name} ${program})
  target_link_libraries(bench_${name} PRIVATE Keyway::host fmt::fmt ${CMAKE_DL_LIBS})
  set_target_properties(bench_${name} PROPERTIES
    OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endforeach()

if(TARGET bench_gemm)
  target_include_directories(bench_gemm SYSTEM PRIVATE ${CBLAS_INCLUDE_DIR})
  target_link_libraries(bench_gemm PRIVATE ${CBLAS_LIBRARY})
endif()

target_compile_definitions(bench_overhead PRIVATE CPU_PROVIDER="$<TARGET_FILE:keyway_cpu>")

# These measure the host's own workings.
foreach(name first_use tuning)
  target_link_libraries(bench_${name} PRIVATE keyway_dispatch)
endforeach()
