# A simulated device, so that all of this is tested on machines that have no accelerator.
set(packs)
foreach(source sim.cpp guest.cpp slow_cpu.c)
  cmake_path(GET source STEM name)
  keyway_add_provider(device_pack_${name} SOURCES packs/${source} CONTRACTS packs/${name}.textproto NO_VERIFY)
  set_target_properties(device_pack_${name} PROPERTIES
    OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/packs)
  target_compile_options(device_pack_${name} PRIVATE -O1)
  list(APPEND packs device_pack_${name})
endforeach()

keyway_test(device Keyway::host)
target_compile_definitions(device_test PRIVATE PACKS_DIR="${CMAKE_CURRENT_BINARY_DIR}/packs")
add_dependencies(device_test ${packs})
