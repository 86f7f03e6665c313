cmake_minimum_required(VERSION 3.18)

file(STRINGS include/gradsan.h version_line REGEX "define GRADSAN_VERSION ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(gradsan VERSION ${version} LANGUAGES C)

option(GRADSAN_TESTS "Build the C tests" OFF)
option(GRADSAN_SANITIZE "Build with ASan and UBSan" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_definitions(_XOPEN_SOURCE=700 _DEFAULT_SOURCE _FILE_OFFSET_BITS=64)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -ffp-contract=off)
if(GRADSAN_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -g)
  add_link_options(-fsanitize=address,undefined)
endif()

find_package(Threads REQUIRED)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
add_library(gradsan_core OBJECT ${library_sources})
target_include_directories(gradsan_core PUBLIC include src)
target_link_libraries(gradsan_core PUBLIC Threads::Threads m ${CMAKE_DL_LIBS})

# Each part with build steps of its own keeps them in cmake/parts.
file(GLOB parts CONFIGURE_DEPENDS cmake/parts/*.cmake)
foreach(part ${parts})
  include(${part})
endforeach()

add_library(gradsan SHARED)
target_link_libraries(gradsan PRIVATE gradsan_core)
if(NOT APPLE)
  # A function of the host program must not replace a private one of the same name.
  target_link_options(gradsan PRIVATE LINKER:-Bsymbolic)
endif()

# The executable holds the library's objects, so it runs wherever it is copied.
file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.c)
add_executable(gradsan_cli ${cli_sources})
set_target_properties(gradsan_cli PROPERTIES OUTPUT_NAME gradsan)
target_link_libraries(gradsan_cli PRIVATE gradsan_core)

include(cmake/install.cmake)

if(GRADSAN_TESTS)
  enable_testing()
  file(GLOB test_sources CONFIGURE_DEPENDS tests/c/test_*.c)
  foreach(source ${test_sources})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE gradsan_core)
    add_test(NAME ${name} COMMAND ${name})
  endforeach()
endif()
