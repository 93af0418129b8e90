cmake_minimum_required(VERSION 3.22)
project(log4 LANGUAGES C)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# With this type, a relative prefix counts from where cmake was run.
set(CMAKE_PREFIX_PATH "" CACHE PATH "Keyway's build folder or install prefix")
find_package(Keyway 1 REQUIRED)
keyway_add_provider(log4 SOURCES log4.c CONTRACTS contracts.textproto)
