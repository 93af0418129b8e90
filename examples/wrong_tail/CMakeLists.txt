cmake_minimum_required(VERSION 3.22)
project(wrong_tail LANGUAGES C)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# With this type, a relative prefix counts from where cmake was run.
set(CMAKE_PREFIX_PATH "" CACHE PATH "Keyway's build folder or install prefix")
find_package(Keyway 1 REQUIRED)
keyway_add_provider(wrong_tail SOURCES wrong_tail.c CONTRACTS contracts.textproto)
target_link_libraries(wrong_tail PRIVATE m)
