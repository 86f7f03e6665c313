# NVRTC finds no headers, so each CUDA kernel's files are joined into one source and embedded.
function(embed_kernel name)
  set(files shared.h element.h ${ARGN})
  list(TRANSFORM files PREPEND ${PROJECT_SOURCE_DIR}/src/stats/)
  set(public_header ${PROJECT_SOURCE_DIR}/include/gradsan.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files} ${public_header})

  # Of the public header, a kernel needs the dtypes and the largest rank, which follows them.
  file(READ ${public_header} text)
  string(REGEX MATCH "typedef enum gradsan_dtype [^#]*#define GRADSAN_MAX_RANK [0-9]+\n" kernel
               "${text}")
  foreach(file ${files})
    file(READ ${file} text)
    string(REGEX REPLACE "#include \"[^\n]*" "" text "${text}")
    string(APPEND kernel "${text}")
  endforeach()
  string(HEX "${kernel}" kernel)
  string(REGEX REPLACE "(..)" "0x\\1," kernel "${kernel}")
  set(embedded ${PROJECT_BINARY_DIR}/generated/cuda_${name}_source.c)
  file(CONFIGURE OUTPUT ${embedded}
       CONTENT "const unsigned char gs_cuda_@name@_source[] = {@kernel@0};\n" @ONLY)
  target_sources(gradsan_core PRIVATE ${embedded})
endfunction()

embed_kernel(compare sums.h job.h cuda/task.h cuda/quick.cuh cuda/kernel.cuh)
embed_kernel(sketch keyed.h cuda/sketch_task.h cuda/sketch.cuh)
embed_kernel(projection sums.h job.h keyed.h buckets.h signed.h cuda/projection_task.h
             cuda/projection.cuh)

# The kernel's own source, compiled for the host behind the driver's interface, lets a machine with
# no GPU test it and the code that launches it.
if(GRADSAN_TESTS AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
  enable_language(CXX)
  enable_testing()
  add_library(cuda_emulator SHARED tests/c/cuda/emulator.cpp)
  set_target_properties(cuda_emulator PROPERTIES OUTPUT_NAME cuda SOVERSION 1 CXX_STANDARD 17
                                                 LIBRARY_OUTPUT_DIRECTORY emulator)
  target_include_directories(cuda_emulator PRIVATE include src)
  target_compile_options(cuda_emulator PRIVATE -O1 -fno-strict-aliasing -Wno-unknown-pragmas)
  get_target_property(options cuda_emulator COMPILE_OPTIONS)
  list(REMOVE_ITEM options -Wstrict-prototypes)
  set_target_properties(cuda_emulator PROPERTIES COMPILE_OPTIONS "${options}")

  foreach(name test_stats_emulated test_store)
    add_executable(${name} tests/c/cuda/${name}.c)
    target_link_libraries(${name} PRIVATE gradsan_core)
    add_dependencies(${name} cuda_emulator)
    add_test(NAME ${name} COMMAND ${name} $<TARGET_FILE:cuda_emulator>)
  endforeach()
endif()
