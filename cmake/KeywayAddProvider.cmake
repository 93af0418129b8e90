# keyway_add_provider(<target> SOURCES <file>... [CONTRACTS <file>...])
#
# Builds <target>.so, a provider that exports its entry and nothing else. CONTRACTS are checked and
# embedded; leave them out if SOURCES has a file that `keyway embed` wrote.
function(keyway_add_provider target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;CONTRACTS")
  add_library(${target} MODULE ${arg_SOURCES})
  target_link_libraries(${target} PRIVATE Keyway::abi)
  set_target_properties(${target} PROPERTIES
    PREFIX "" C_VISIBILITY_PRESET hidden CXX_VISIBILITY_PRESET hidden)
  # RTLD_LOCAL alone does not keep the C++ symbols of two packs apart.
  target_link_options(${target} PRIVATE
    "LINKER:--version-script=${CMAKE_CURRENT_FUNCTION_LIST_DIR}/provider.map")

  if(arg_CONTRACTS)
    set(embedded ${CMAKE_CURRENT_BINARY_DIR}/${target}_contracts.c)
    add_custom_command(OUTPUT ${embedded}
      COMMAND Keyway::cli embed ${arg_CONTRACTS} -o ${embedded}
      DEPENDS ${arg_CONTRACTS} Keyway::cli
      WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
      VERBATIM)
    target_sources(${target} PRIVATE ${embedded})
  endif()
endfunction()
