keyway_test(core keyway_core)
