find_package(fmt REQUIRED GLOBAL)
find_package(nlohmann_json REQUIRED GLOBAL)
find_package(Threads REQUIRED GLOBAL)
find_path(BOOST_INCLUDE_DIR boost/dll/shared_library.hpp REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_library(XXHASH_LIBRARY xxhash REQUIRED)

# keyway_layer(<name> <dependency>...) builds the folder <name>, less any main.cpp, as the static
# library keyway_<name>. Its headers are reached through a folder of their own, so a layer cannot
# include one that it does not depend on.
function(keyway_layer name)
  keyway_glob(sources ${name}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  set(headers ${CMAKE_CURRENT_BINARY_DIR}/layers/${name})
  file(MAKE_DIRECTORY ${headers})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${name} ${headers}/${name} SYMBOLIC)
  add_library(keyway_${name} STATIC ${sources})
  target_include_directories(keyway_${name} PUBLIC ${headers})
  target_link_libraries(keyway_${name} PUBLIC ${ARGN})
  keyway_unity(keyway_${name})
endfunction()

keyway_layer(core Keyway::abi fmt::fmt Threads::Threads ${XXHASH_LIBRARY})
target_include_directories(keyway_core SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})

keyway_layer(io keyway_core)
target_link_libraries(keyway_io PRIVATE nlohmann_json::nlohmann_json)
# Each file kind has the same parts, under the same names.
set_target_properties(keyway_io PROPERTIES UNITY_BUILD OFF)
keyway_optimize_lightly(keyway_io)

keyway_layer(contract keyway_core keyway_proto)

# Contracts as text. Only tools link it, as it needs all of protobuf.
keyway_layer(text keyway_contract protobuf::libprotobuf)
add_executable(keyway_bootstrap text/main.cpp)
target_link_libraries(keyway_bootstrap PRIVATE keyway_text)
set_target_properties(keyway_bootstrap PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

keyway_layer(loader keyway_contract keyway_reference ${CMAKE_DL_LIBS})
keyway_bootstrap_contracts(ops catalogue.c)
target_sources(keyway_loader PRIVATE catalogue.c)
target_include_directories(keyway_loader SYSTEM PRIVATE ${BOOST_INCLUDE_DIR})

keyway_layer(evidence keyway_loader)

add_executable(keyway_helper helper/main.cpp)
target_link_libraries(keyway_helper PRIVATE keyway_evidence)
set_target_properties(keyway_helper PROPERTIES
  OUTPUT_NAME keyway-helper RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec)

keyway_layer(dispatch keyway_evidence nlohmann_json::nlohmann_json)

set(public_headers $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
keyway_layer(graph keyway_dispatch)
target_include_directories(keyway_graph PUBLIC ${public_headers})

# libkeyway.so: the C API, and nothing else.
keyway_layer(api keyway_graph)
target_link_libraries(keyway_api PRIVATE keyway_io)
target_compile_definitions(keyway_api PRIVATE KEYWAY_VERSION="${PROJECT_VERSION}")

add_library(keyway_host SHARED api/exports.map)
add_library(Keyway::host ALIAS keyway_host)
target_include_directories(keyway_host INTERFACE ${public_headers})
target_link_libraries(keyway_host
  PUBLIC Keyway::abi
  PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,keyway_api>)
target_link_options(keyway_host PRIVATE
  LINKER:--no-undefined LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map)
set_target_properties(keyway_host PROPERTIES
  OUTPUT_NAME keyway EXPORT_NAME host LINKER_LANGUAGE CXX
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
# A host needs its helper.
add_dependencies(keyway_host keyway_helper)

add_subdirectory(cli)
