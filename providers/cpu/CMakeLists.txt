find_path(HIGHWAY_INCLUDE_DIR hwy/highway.h REQUIRED)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(all_sets avx512 avx2 baseline)
  set(baseline_flags -march=x86-64-v2)
  set(avx2_flags -march=x86-64-v3)
  # Highway silences GCC's false alarms about its own intrinsics, but not once it is precompiled.
  set(avx512_flags -march=x86-64-v4
    "$<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized$<SEMICOLON>-Wno-maybe-uninitialized>")
else()
  set(all_sets baseline)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64" AND NOT CMAKE_CXX_FLAGS MATCHES "-m(arch|cpu)=")
    # Highway marks all its NEON functions as needing this, and they cannot be inlined into code
    # that lacks it. No kernel uses those instructions.
    set(baseline_flags -march=armv8-a+crypto)
  endif()
endif()
set(KEYWAY_CPU_ISAS "${all_sets}" CACHE STRING "Instruction sets to build the cpu provider for")

# Each kernel file is plain code for Highway's static target, compiled once for each set.
keyway_glob(sources *.cpp)
list(REMOVE_ITEM sources ${CMAKE_CURRENT_SOURCE_DIR}/provider.cpp)
# But for its entry points, amx/ is for AVX-512 alone.
keyway_glob(amx_sources amx/*.cpp)
list(FILTER amx_sources EXCLUDE REGEX "/entry_points\\.cpp$")
list(REMOVE_ITEM sources ${amx_sources})
set(avx512_sources ${amx_sources})
set(sealed)
foreach(isa IN LISTS KEYWAY_CPU_ISAS)
  add_library(keyway_cpu_${isa} OBJECT ${sources} ${${isa}_sources})
  target_link_libraries(keyway_cpu_${isa} PRIVATE keyway_provider_common)
  target_include_directories(keyway_cpu_${isa} SYSTEM PRIVATE ${HIGHWAY_INCLUDE_DIR})
  target_compile_definitions(keyway_cpu_${isa} PRIVATE
    KEYWAY_REGISTRY="keyway_${isa}" HWY_COMPILE_ONLY_STATIC HWY_DISABLE_PCLMUL_AES)
  # Fused multiply-adds are written out, so that no compiler changes a result.
  target_compile_options(keyway_cpu_${isa} PRIVATE
    ${${isa}_flags} -ffp-contract=off -fno-math-errno -fno-exceptions)
  # Reading these again for each folder would take a quarter of the provider's build.
  target_precompile_headers(keyway_cpu_${isa} PRIVATE
    <hwy/highway.h> <algorithm> <array> <cmath> <functional> <span> <keyway/provider.hpp>)
  keyway_unity(keyway_cpu_${isa})
  if(isa STREQUAL "baseline" AND "avx2" IN_LIST KEYWAY_CPU_ISAS)
    keyway_optimize_lightly(keyway_cpu_${isa}) # Only CPUs without AVX2 run it.
  endif()
  keyway_seal_objects(keyway_cpu_${isa} ${isa}.o)
  list(APPEND sealed ${isa}.o)
endforeach()

keyway_bundled_provider(cpu provider.cpp ${sealed})

# Only Highway's assertions call its library, and they are on in unoptimized and sanitized builds.
find_library(HIGHWAY_LIBRARY hwy)
if(HIGHWAY_LIBRARY)
  target_link_libraries(keyway_cpu PRIVATE -Wl,--as-needed ${HIGHWAY_LIBRARY})
endif()
