# keyway-llm is built with Keyway, but sees only what an installation offers.
find_path(PCRE2_INCLUDE_DIR pcre2.h)
find_library(PCRE2_LIBRARY pcre2-8)
if(NOT PCRE2_INCLUDE_DIR OR NOT PCRE2_LIBRARY)
  message(STATUS "PCRE2 was not found, so keyway-llm is left out")
  return()
endif()

keyway_glob(sources *.cpp)
add_executable(keyway-llm ${sources})
target_include_directories(keyway-llm SYSTEM PRIVATE ${PCRE2_INCLUDE_DIR})
target_link_libraries(keyway-llm PRIVATE Keyway::host fmt::fmt ${PCRE2_LIBRARY})
set_target_properties(keyway-llm PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
keyway_unity(keyway-llm)
# A component of its own, which the wheel leaves out.
install(TARGETS keyway-llm RUNTIME DESTINATION bin COMPONENT llm)
