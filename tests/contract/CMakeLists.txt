find_package(rapidcheck REQUIRED)
keyway_test(contract keyway_text rapidcheck)
