# Run at installation: copies the libraries that `programs` need into lib/, with their licences.
# The host library needs no others. The C and C++ runtimes and zlib stay the system's, as in any
# manylinux wheel.
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${programs} RESOLVED_DEPENDENCIES_VAR libraries
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+|z)\\.so")
foreach(library IN LISTS libraries)
  cmake_path(GET library FILENAME name)
  file(REAL_PATH ${library} file)
  file(INSTALL ${file} DESTINATION "${CMAKE_INSTALL_PREFIX}/lib" RENAME ${name})
endforeach()

foreach(project IN ITEMS protobuf fmt xxhash)
  file(INSTALL /usr/share/doc/lib${project}-dev/copyright OPTIONAL
    DESTINATION "${CMAKE_INSTALL_PREFIX}/share/keyway/licenses" RENAME ${project})
endforeach()
