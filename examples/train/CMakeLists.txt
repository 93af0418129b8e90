cmake_minimum_required(VERSION 3.22)
project(train LANGUAGES CXX)

# With this type, a relative prefix counts from where cmake was run.
set(CMAKE_PREFIX_PATH "" CACHE PATH "Keyway's build folder or install prefix")
find_package(Keyway 1 REQUIRED)
add_executable(train train.cpp)
target_link_libraries(train PRIVATE Keyway::host)
