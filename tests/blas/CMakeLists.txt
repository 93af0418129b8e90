if(NOT TARGET keyway_blas OR NOT CBLAS_LIBRARY MATCHES "openblas")
  return()
endif()

keyway_test(blas Keyway::host ${CBLAS_LIBRARY})
target_include_directories(blas_test SYSTEM PRIVATE ${CBLAS_INCLUDE_DIR})
add_dependencies(blas_test keyway_blas)

# Debian and Ubuntu keep a serial build under the same name, in a folder of its own.
set(serial /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}/openblas-serial)
if(EXISTS ${serial}/libopenblas.so.0)
  add_test(NAME blas_serial COMMAND blas_test)
  set_tests_properties(blas_serial PROPERTIES ENVIRONMENT LD_LIBRARY_PATH=${serial})
endif()
