# Settings and helpers for Keyway's own build. None of this is installed.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_C_STANDARD 99)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# The build folder has the layout of an installation, so both find their parts in the same way.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(KEYWAY_PROVIDER_DIR lib/keyway/providers)

# -O3 costs a fifth more build time, and the hot loops are vectorized by hand.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
  # It takes any function that is given a temporary and returns a reference for a fault.
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-dangling-reference>)
endif()
if(KEYWAY_WERROR)
  add_compile_options(-Werror)
endif()

# Most of a source file's time in the compiler, and in clang-tidy, goes on its headers. So the files
# of a folder are compiled together, and their file-local names must differ.
option(KEYWAY_UNITY "Compile the sources of a folder together: quicker from cold, slower to edit" ON)
function(keyway_unity target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${KEYWAY_UNITY} UNITY_BUILD_MODE GROUP)
  # GCC takes the included sources for headers, where it would be right to warn.
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

# For code whose speed matters less than the time that it takes to build.
function(keyway_optimize_lightly target)
  target_compile_options(${target} PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O1>)
endfunction()

# Sets `variable` to the files that match the patterns, in and below the current folder.
function(keyway_glob variable)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS ${ARGN})
  set(${variable} ${files} PARENT_SCOPE)
endfunction()

# Links the objects of the OBJECT library `objects` into one file, `output`, whose symbols are all
# local. The linker then cannot swap one of its inline functions for a namesake elsewhere, which may
# have been compiled for another instruction set. Further arguments go to objcopy.
function(keyway_seal_objects objects output)
  add_custom_command(OUTPUT ${output}
    COMMAND ${CMAKE_CXX_COMPILER} -r -nostdlib -Wl,--force-group-allocation
            "$<FILTER:$<TARGET_OBJECTS:${objects}>,EXCLUDE,[.][gp]ch$>" -o ${output}
    COMMAND ${CMAKE_OBJCOPY} --keep-global-symbol=keyway_nothing ${ARGN} ${output}
    DEPENDS ${objects} $<TARGET_OBJECTS:${objects}>
    COMMAND_EXPAND_LISTS VERBATIM)
endfunction()

# Writes the contracts in contracts/<folder> to the C file `output`, as `keyway embed` would. The
# command itself cannot do it, since it holds the result.
function(keyway_bootstrap_contracts folder output)
  set(contracts ${PROJECT_SOURCE_DIR}/contracts)
  keyway_glob(files ${contracts}/ops/*.textproto ${contracts}/${folder}/*.textproto)
  add_custom_command(OUTPUT ${output}
    COMMAND keyway_bootstrap ${contracts}/ops ${contracts}/${folder} ${output}
    DEPENDS keyway_bootstrap ${files}
    VERBATIM)
endfunction()

# A provider in the default plugin directory, with the contracts in contracts/<name>.
function(keyway_bundled_provider name)
  keyway_bootstrap_contracts(${name} contracts.c)
  keyway_add_provider(keyway_${name} SOURCES contracts.c ${ARGN})
  target_link_libraries(keyway_${name} PRIVATE keyway_provider_common)
  set_target_properties(keyway_${name} PROPERTIES
    OUTPUT_NAME ${name}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${KEYWAY_PROVIDER_DIR})
  install(TARGETS keyway_${name} LIBRARY DESTINATION ${KEYWAY_PROVIDER_DIR} COMPONENT runtime)
  set_property(GLOBAL APPEND PROPERTY KEYWAY_BUNDLED_PROVIDERS keyway_${name})
endfunction()
