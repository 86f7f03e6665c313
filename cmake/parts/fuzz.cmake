# The libFuzzer targets. fuzz/run.sh sets the compiler and the flags that they need.
option(GRADSAN_FUZZ "Build the fuzzers, with Clang" OFF)

if(GRADSAN_FUZZ)
  add_custom_target(fuzzers)
  foreach(parser json safetensors index npy npz torch_archive torch_index report secrets origins record)
    add_executable(fuzz_${parser} fuzz/${parser}.c fuzz/harness.c)
    target_link_libraries(fuzz_${parser} PRIVATE gradsan_core)
    target_link_options(fuzz_${parser} PRIVATE -fsanitize=fuzzer)
    add_dependencies(fuzzers fuzz_${parser})
  endforeach()
endif()
