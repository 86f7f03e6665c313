# Built only by name: `cmake --build DIR --target bench_analysis`.
if(EXISTS ${PROJECT_SOURCE_DIR}/bench/analysis.c)
  add_executable(bench_analysis EXCLUDE_FROM_ALL bench/analysis.c)
  target_include_directories(bench_analysis PRIVATE tests/c)
  target_link_libraries(bench_analysis PRIVATE gradsan_core)
endif()
