keyway_test(threads Keyway::host Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(threads_test PRIVATE PACKS_DIR="${PROJECT_BINARY_DIR}/tests/loader/packs")
add_dependencies(threads_test loader_test_packs)
