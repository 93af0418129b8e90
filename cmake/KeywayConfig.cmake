# find_package(Keyway) gives:
#
#   Keyway::abi            the headers that a provider includes
#   Keyway::host           libkeyway, for applications
#   Keyway::cli            the `keyway` command
#   keyway_add_provider()  builds a provider
if(CMAKE_VERSION VERSION_LESS 3.22)
  set(Keyway_FOUND FALSE)
  set(Keyway_NOT_FOUND_MESSAGE "Keyway needs CMake 3.22 or later.")
  return()
endif()

# Contracts are embedded as C, even in a pack that is all C++.
enable_language(C)

include("${CMAKE_CURRENT_LIST_DIR}/KeywayTargets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/KeywayAddProvider.cmake")
