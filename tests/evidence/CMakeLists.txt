# The libraries that the tests in this folder verify, time and call.
add_custom_target(evidence_test_packs ALL)
# Their faults are for Keyway to find.
add_compile_options(-fno-sanitize=all)

# evidence_pack(<file> <provider> <source> [DEFINES ...] [OPS <text>]
#               KERNELS <op> <entry point> <claims>...)
# builds <build>/tests/evidence/<file>.so, with a contract for each triple.
function(evidence_pack file provider source)
  cmake_parse_arguments(PARSE_ARGV 3 arg "" "OPS" "DEFINES;KERNELS")
  set(text "provider { name: \"${provider}\" version: \"1.0\" }\n${arg_OPS}\n")
  while(arg_KERNELS)
    list(POP_FRONT arg_KERNELS op entry_point claims)
    string(APPEND text "kernel { op: \"${op}\" entry_point: \"${entry_point}\" single_entry_point: true "
                       "source: \"${entry_point}\" ${claims} }\n")
  endwhile()
  set(contracts ${CMAKE_CURRENT_BINARY_DIR}/${file}.textproto)
  file(CONFIGURE OUTPUT ${contracts} CONTENT "${text}" @ONLY)

  set(target evidence_pack_${file})
  keyway_add_provider(${target} SOURCES packs/${source} CONTRACTS ${contracts} NO_VERIFY)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${file} LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_compile_definitions(${target} PRIVATE ${arg_DEFINES})
  target_link_libraries(${target} PRIVATE m)
  add_dependencies(evidence_test_packs ${target})
endfunction()

set(f32 [[dtypes: "f32"]])
set(strided "${f32} layout: STRIDED output_layout: STRIDED")
set(plain_faults
  tail counter read_after read_before write_after write_before workspace_after workspace_before
  dirty_workspace aligned drops_nan caps_infinity flushes needs_rank scribbles skips_zeros
  reads_output crashes exits hangs changes_rounding errs declines picky planned_size)
set(plain_kernels)
foreach(fault IN LISTS plain_faults)
  list(APPEND plain_kernels relu relu_${fault} ${f32})
endforeach()
evidence_pack(elementwise faulty faulty_elementwise.c KERNELS
  ${plain_kernels}
  relu relu_sound "${strided} in_place: \"x\" deterministic: true batch_invariant: true"
  relu relu_dense_input ${strided}
  relu relu_dense_output ${strided}
  relu relu_no_broadcast ${strided}
  relu relu_no_reversal ${strided}
  relu relu_clears_first "${f32} in_place: \"x\""
  leaky_relu leaky_relu_sound ${f32}
  leaky_relu leaky_relu_coarse "${f32} precision { epsilons: 2 }"
  leaky_relu leaky_relu_fixed_slope ${f32})

set(bare "${f32} without: \"bias\"")
set(half [[dtypes: "f16" without: "bias"]])
set(tiny "${bare} when: \"prod(batch) == 4 && K == 8 && N == 16\"")
set(wide "${bare} when: \"N == 4096\"")
set(huge "${bare} when: \"numel(x) >= 40000 && K >= 256 && N >= 200\"")
set(vector [[dtypes: "x: f32, index: i64" when: "rank(x) == 1"]])
evidence_pack(structured faulty faulty_structured.c KERNELS
  linear linear_sound "${f32} deterministic: true batch_invariant: true"
  linear linear_no_bias ${f32}
  linear linear_empty_sum ${bare}
  linear linear_by_worker "${bare} deterministic: true"
  linear linear_restless "${bare} deterministic: true"
  linear linear_by_batch "${bare} batch_invariant: true"
  linear linear_half_sound ${half}
  linear linear_half_sums ${half}
  linear linear_tiny_sound ${tiny}
  linear linear_tiny_wrong ${tiny}
  linear linear_wide_sound ${wide}
  linear linear_wide_wrong ${wide}
  linear linear_huge_sound ${huge}
  linear linear_huge_wrong ${huge}
  linear linear_packs_sound "${bare} packs: \"w\""
  linear linear_packs_wrong "${bare} packs: \"w\""
  index_select look_up_sound ${vector}
  index_select look_up_clamps ${vector}
  index_select look_up_low_half ${vector})

set(uneven_kernels
  relu rectify_slow "${f32} priority: 200"
  relu rectify_steady ${f32}
  neg negate_patchy "${f32} priority: 200"
  neg negate_steady "${f32} priority: 150"
  neg negate_fussy ${f32})
evidence_pack(uneven uneven uneven.c KERNELS ${uneven_kernels})
evidence_pack(uneven_rebuilt uneven uneven.c DEFINES WRONG KERNELS ${uneven_kernels})
evidence_pack(sluggish sluggish uneven.c KERNELS relu rectify_slow "${f32} priority: 300")

evidence_pack(markup markup uneven.c KERNELS markup.negate negate_steady ${f32} OPS [[op {
  name: "markup.negate"  variant_of: "neg"
  workload { name: "<script>alert('&')</script>"  call: "f32[4096]" }
}]])
