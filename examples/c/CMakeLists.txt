cmake_minimum_required(VERSION 3.18)
project(judge LANGUAGES C)

find_package(gradsan 0.1 REQUIRED)
add_executable(judge judge.c)
target_link_libraries(judge PRIVATE gradsan::gradsan)
