# Header-only code that providers share, included as "common/...". A provider's own headers are
# included by its folder's name in the same way.
add_library(keyway_provider_common INTERFACE)
target_include_directories(keyway_provider_common INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(keyway_provider_common INTERFACE Keyway::abi)
target_compile_options(keyway_provider_common INTERFACE
  $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fno-gnu-unique>)

add_subdirectory(reference)
add_subdirectory(cpu)
add_subdirectory(blas)
add_subdirectory(cuda)
