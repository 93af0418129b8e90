# Installation, and the CMake package. The build folder holds the same package, so that either can
# be a CMAKE_PREFIX_PATH.
include(CMakePackageConfigHelpers)

# The host finds its parts relative to itself, so these folders are fixed and the prefix may move.
install(TARGETS keyway_abi keyway_host keyway_cli EXPORT Keyway
  RUNTIME DESTINATION bin LIBRARY DESTINATION lib)
install(TARGETS keyway_helper RUNTIME DESTINATION libexec)
install(DIRECTORY abi/include/ host/include/ DESTINATION include)
install(FILES proto/keyway/contracts.proto DESTINATION share/keyway)

set(package lib/cmake/Keyway)
set(files KeywayConfig.cmake KeywayAddProvider.cmake provider.map)
foreach(file IN LISTS files)
  configure_file(cmake/${file} ${package}/${file} COPYONLY)
endforeach()
write_basic_package_version_file(${PROJECT_BINARY_DIR}/${package}/KeywayConfigVersion.cmake
  COMPATIBILITY SameMajorVersion)
export(EXPORT Keyway NAMESPACE Keyway:: FILE ${PROJECT_BINARY_DIR}/${package}/KeywayTargets.cmake)

list(APPEND files KeywayConfigVersion.cmake)
list(TRANSFORM files PREPEND ${PROJECT_BINARY_DIR}/${package}/)
install(FILES ${files} DESTINATION ${package})
install(EXPORT Keyway NAMESPACE Keyway:: FILE KeywayTargets.cmake DESTINATION ${package})
