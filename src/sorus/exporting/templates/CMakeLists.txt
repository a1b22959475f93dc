# Built alone, this makes the program `demo`. From another project:
#
#     add_subdirectory(THIS_FOLDER)
#     target_link_libraries(app PRIVATE sorus::@NAME@)
cmake_minimum_required(VERSION 3.13)
project(sorus_@NAME@ C)

add_library(sorus_@NAME@ STATIC "@NAME@.o")
add_library(sorus::@NAME@ ALIAS sorus_@NAME@)
set_source_files_properties("@NAME@.o" PROPERTIES EXTERNAL_OBJECT TRUE)
set_target_properties(sorus_@NAME@ PROPERTIES LINKER_LANGUAGE C)
target_include_directories(sorus_@NAME@ INTERFACE "${CMAKE_CURRENT_SOURCE_DIR}")
if(CMAKE_SYSTEM_NAME STREQUAL "WASI" OR CMAKE_C_COMPILER_TARGET MATCHES "^wasm32")
    # Room for recursion, below the data so that an overflow traps.
    target_link_options(sorus_@NAME@ INTERFACE "LINKER:--stack-first,-z,stack-size=1048576")
else()
    find_package(Threads REQUIRED)
    target_link_libraries(sorus_@NAME@ INTERFACE Threads::Threads m)
endif()

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
    add_executable(demo main.c)
    target_link_libraries(demo PRIVATE sorus::@NAME@)
endif()
