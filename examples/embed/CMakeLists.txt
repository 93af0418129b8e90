cmake_minimum_required(VERSION 3.22)
project(embed LANGUAGES CXX)

# With this type, a relative prefix counts from where cmake was run.
set(CMAKE_PREFIX_PATH "" CACHE PATH "Keyway's build folder or install prefix")
find_package(Keyway 1 REQUIRED)
add_executable(embed embed.cpp)
target_link_libraries(embed PRIVATE Keyway::host)
