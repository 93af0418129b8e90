keyway_add_provider(api_probe SOURCES probe.c CONTRACTS probe.textproto NO_VERIFY)
set_target_properties(api_probe PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/packs)

keyway_test(api Keyway::host Threads::Threads)
target_compile_definitions(api_test PRIVATE PACKS_DIR="${CMAKE_CURRENT_BINARY_DIR}/packs")
add_dependencies(api_test api_probe keyway_cpu)
