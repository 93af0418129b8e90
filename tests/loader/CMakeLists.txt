add_subdirectory(packs)

keyway_test(loader keyway_loader keyway_text)
target_compile_definitions(loader_test PRIVATE PACKS_DIR="${CMAKE_CURRENT_BINARY_DIR}/packs")
add_dependencies(loader_test loader_test_packs keyway_helper)
if(TARGET keyway_blas)
  add_dependencies(loader_test keyway_blas)
endif()
