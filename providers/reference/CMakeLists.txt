keyway_glob(sources *.cpp)
keyway_bootstrap_contracts(reference contracts.c)
add_library(keyway_reference_objects OBJECT ${sources} contracts.c)
target_link_libraries(keyway_reference_objects PRIVATE keyway_provider_common)
target_compile_definitions(keyway_reference_objects PRIVATE KEYWAY_REGISTRY="keyway_reference")
target_compile_options(keyway_reference_objects PRIVATE -ffp-contract=off)
keyway_unity(keyway_reference_objects)

# An ordinary provider, linked into the host with its entry under another name. LLVM's objcopy
# knows the entry by its old name, and GNU's by the new.
keyway_seal_objects(keyway_reference_objects reference.o
  --redefine-sym=kw_provider_entry=keyway_reference_entry
  --keep-global-symbol=kw_provider_entry --keep-global-symbol=keyway_reference_entry)
add_library(keyway_reference STATIC reference.o)
set_target_properties(keyway_reference PROPERTIES LINKER_LANGUAGE CXX)
