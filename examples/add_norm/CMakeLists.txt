cmake_minimum_required(VERSION 3.22)
project(add_norm LANGUAGES C)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# With this type, a relative prefix counts from where cmake was run.
set(CMAKE_PREFIX_PATH "" CACHE PATH "Keyway's build folder or install prefix")
find_package(Keyway 1 REQUIRED)
keyway_add_provider(add_norm SOURCES add_norm.c CONTRACTS contracts.textproto)
target_link_libraries(add_norm PRIVATE m)
