# The libraries that the loader's tests load. All land in this folder's build folder.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_INSTALL_RPATH $ORIGIN)
add_custom_target(loader_test_packs)
# Their faults are for Keyway to find.
add_compile_options(-fno-sanitize=all)

set(relu [[kernel { op: "relu" dtypes: "f32" }]])
set(own_op [[op { name: "@name@.ramp" variant_of: "relu" } ]])

# test_pack(<file> [NAME <provider>] [PROVIDER <fields>] [ABI <major>] [CONTRACTS <text>] [RAW]
#           [DEFINES ...] [SOURCES ...] [LINKS ...]) builds <file>.so from pack.c. Nothing checks
# its contracts; with RAW, the note holds their text.
function(test_pack file)
  cmake_parse_arguments(PARSE_ARGV 1 arg "RAW" "NAME;PROVIDER;ABI;CONTRACTS" "DEFINES;SOURCES;LINKS")
  set(name ${file})
  if(arg_NAME)
    set(name ${arg_NAME})
  endif()
  if(NOT arg_ABI)
    set(arg_ABI 1)
  endif()
  if(NOT arg_CONTRACTS)
    set(arg_CONTRACTS ${relu})
  endif()
  set(text ${CMAKE_CURRENT_BINARY_DIR}/${file}.textproto)
  file(CONFIGURE OUTPUT ${text} @ONLY CONTENT
    "provider { name: \"${name}\" version: \"1.0\" ${arg_PROVIDER} }\nabi_major: ${arg_ABI}\n${arg_CONTRACTS}\n")
  set(bytes ${text})
  if(NOT arg_RAW)
    set(bytes ${CMAKE_CURRENT_BINARY_DIR}/${file}.bin)
    add_custom_command(OUTPUT ${bytes}
      COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR}/proto --encode=keyway.v1.Contracts
              keyway/contracts.proto < ${text} > ${bytes}
      DEPENDS ${text})
  endif()
  set(note ${CMAKE_CURRENT_BINARY_DIR}/${file}_note.c)
  file(CONFIGURE OUTPUT ${note} CONTENT "#define CONTRACTS \"${bytes}\"\n#include \"note.h\"\n")
  set_source_files_properties(${note} PROPERTIES OBJECT_DEPENDS ${bytes})

  set(target loader_pack_${file})
  keyway_add_provider(${target} SOURCES pack.c ${note} ${arg_SOURCES})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${file})
  # A compiler cache does not see what the assembler includes.
  set_target_properties(${target} PROPERTIES C_COMPILER_LAUNCHER "")
  target_include_directories(${target} PRIVATE .)
  target_compile_definitions(${target} PRIVATE _GNU_SOURCE ${arg_DEFINES})
  target_compile_options(${target} PRIVATE -O0)
  target_link_libraries(${target} PRIVATE m ${arg_LINKS})
  add_dependencies(loader_test_packs ${target})
endfunction()

# test_library(<target> <file> <source> <definition>) builds an ordinary library, lib<file>.so.
function(test_library target file source definition)
  add_library(${target} SHARED ${source})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${file})
  target_compile_definitions(${target} PRIVATE ${definition})
  add_dependencies(loader_test_packs ${target})
endfunction()

test_pack(good PROVIDER [[environment: "KEYWAY_TEST_VARIANT"]])
test_pack(good_rebuilt NAME good DEFINES AT_LOAD=be_second_build)
test_pack(good_extended NAME good CONTRACTS [[kernel { op: "relu" dtypes: "f32 | f64" }]])
test_pack(good_narrowed NAME good
  CONTRACTS [[kernel { op: "relu" dtypes: "f32" when: "numel(x) > 8" }]])
test_pack(stripped LINKS -s)
test_pack(chatty DEFINES AT_LOAD=chatter)

test_library(loader_dependency dependency dependency.c VERSION="1")
test_library(loader_dependency_2 dependency_2 dependency.c VERSION="2")
test_pack(dependent DEFINES USE_DEPENDENCY LINKS loader_dependency)
test_pack(unresolved DEFINES USE_DEPENDENCY)

# No CPU has both.
set(impossible [[cpu_features: "sse2" cpu_features: "neon"]])
test_pack(other_cpu PROVIDER ${impossible} CONTRACTS "${own_op} ${relu}")
test_pack(one_for_other_cpu
  CONTRACTS "${relu} kernel { op: \"relu\" dtypes: \"f64\" ${impossible} }")
test_pack(unavailable DEFINES AT_CREATE=be_unavailable CONTRACTS "${own_op} ${relu}")

foreach(moment LOAD ENTRY)
  string(TOLOWER ${moment} at)
  test_pack(crash_at_${at} DEFINES AT_${moment}=crash CONTRACTS "${own_op} ${relu}")
  test_pack(quit_at_${at} DEFINES AT_${moment}=quit)
  test_pack(hang_at_${at} DEFINES AT_${moment}=hang)
  test_pack(throw_at_${at} DEFINES AT_${moment}=throw_exception SOURCES throw.cpp)
endforeach()
test_pack(crash_at_create DEFINES AT_CREATE=crash)
test_pack(null_entry DEFINES AT_ENTRY=answer_null)
test_pack(no_run DEFINES AT_ENTRY=forget_run)

test_pack(next_major ABI 2)
test_pack(next_major_entry DEFINES AT_ENTRY=speak_next_major)
test_pack(unknown_feature PROVIDER [[host_features: "teleport"]])
test_pack(unknown_cpu_feature PROVIDER [[cpu_features: "avx521f"]])
test_pack(partly_unknown CONTRACTS
  [[kernel { op: "warp_drive" dtypes: "f32" }  kernel { op: "relu" dtypes: ["f32", "f128"] }]])
test_pack(older DEFINES AT_LOAD=be_older)
test_pack(newer DEFINES AT_LOAD=be_newer)

test_pack(corrupt RAW)
test_pack(oversized DEFINES PADDING=16777216)
test_pack(two_faced DEFINES AT_LOAD=hold_other_contracts)
test_pack(forbidden_key CONTRACTS [[kernel { op: "relu" dtypes: "bool" }]])
test_pack(typo CONTRACTS
  "${own_op} ${relu} kernel { op: \"relu\" dtypes: \"f32\" entry_point: \"rellu\" }")
test_pack(bound_twice CONTRACTS "${relu} ${relu}")
test_pack(registered_twice DEFINES AT_LOAD=register_twice)

foreach(twin a b)
  test_pack(twin_${twin} DEFINES USE_DEPENDENCY VERSION="${twin}" SOURCES namesake.cpp)
endforeach()
test_pack(unique SOURCES unique.c)
set_property(TARGET loader_pack_unique PROPERTY LINK_OPTIONS "")
test_pack(fast_math DEFINES AT_LOAD=flush_to_zero)

test_pack(definer CONTRACTS "${own_op} ${relu}")
test_pack(borrower CONTRACTS [[kernel { op: "definer.ramp" dtypes: "f32" entry_point: "relu" }]])
test_pack(ranked CONTRACTS [[kernel { op: "relu" dtypes: "f32" priority: 200 }
  kernel { op: "relu" dtypes: "f32" entry_point: "some_day" describe_only: true priority: 300 }]])

test_library(loader_libomp omp-test openmp_runtime.c NAME="libomp.so")
test_library(loader_libiomp5 iomp5-test openmp_runtime.c NAME="libiomp5.so")
test_pack(jealous DEFINES USE_DEPENDENCY LINKS loader_libiomp5)
find_package(OpenMP COMPONENTS C)
if(OpenMP_C_FOUND)
  test_pack(openmp LINKS OpenMP::OpenMP_C
    CONTRACTS [[kernel { op: "relu" dtypes: "f32" own_threads: true }]])
endif()
