find_package(Protobuf REQUIRED GLOBAL)

keyway_glob(schemas *.proto)
set(generated)
foreach(schema IN LISTS schemas)
  cmake_path(GET schema STEM name)
  set(base ${CMAKE_CURRENT_BINARY_DIR}/keyway/${name})
  add_custom_command(OUTPUT ${base}.pb.cc ${base}.pb.h ${base}.descriptor.inc
    COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out ${CMAKE_CURRENT_BINARY_DIR}
            --descriptor_set_out ${base}.descriptor ${schema}
    COMMAND ${CMAKE_COMMAND} -DINPUT=${base}.descriptor -DOUTPUT=${base}.descriptor.inc
            -P ${PROJECT_SOURCE_DIR}/cmake/BytesToList.cmake
    DEPENDS ${schema}
    VERBATIM)
  list(APPEND generated ${base}.pb.cc)
endforeach()
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/keyway)

add_library(keyway_proto STATIC ${generated})
target_include_directories(keyway_proto SYSTEM PUBLIC
  ${CMAKE_CURRENT_BINARY_DIR} ${Protobuf_INCLUDE_DIRS})
target_compile_options(keyway_proto PRIVATE -w)
target_link_libraries(keyway_proto PUBLIC protobuf::libprotobuf-lite)
