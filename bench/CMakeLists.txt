# Each source file is a program of its own: build/bench/<name>.
file(GLOB programs CONFIGURE_DEPENDS *.cpp)
foreach(program IN LISTS programs)
  cmake_path(GET program STEM name)
  add_executable(bench_${name} ${program})
  target_link_libraries(bench_${name} PRIVATE Keyway::host fmt::fmt ${CMAKE_DL_LIBS})
  set_target_properties(bench_${name} PROPERTIES
    OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endforeach()

target_compile_definitions(bench_overhead PRIVATE CPU_PROVIDER="$<TARGET_FILE:keyway_cpu>")

# These measure the host's own workings.
foreach(name first_use tuning)
  target_link_libraries(bench_${name} PRIVATE keyway_dispatch)
endforeach()

add_library(bench_peers MODULE peers/native.cpp)
target_link_libraries(bench_peers PRIVATE keyway_dispatch)
# It calls any function with machine words for arguments, as a foreign-function library does.
target_compile_options(bench_peers PRIVATE $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
set_target_properties(bench_peers PROPERTIES
  OUTPUT_NAME peers_native PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
