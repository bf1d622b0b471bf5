# The reader's core. It is portable C11, and is built wherever the package installs.
if(CMAKE_C_BYTE_ORDER STREQUAL "BIG_ENDIAN")
  message(FATAL_ERROR "pushtrace needs a little-endian machine")
endif()

set(package ${PROJECT_SOURCE_DIR}/src/pushtrace)
file(GLOB hardware CONFIGURE_DEPENDS ${package}/hw/*.py ${package}/hw/tables/*.json)
add_custom_command(
  OUTPUT hw_tables.c hw_names.h schema.h
  COMMAND Python::Interpreter -I -S -B ${CMAKE_CURRENT_SOURCE_DIR}/generate.py ${CMAKE_CURRENT_BINARY_DIR}
  DEPENDS generate.py ${package}/trace/schema.py ${hardware}
  VERBATIM)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(pushtrace_core MODULE ${sources} hw_tables.c hw_names.h schema.h)
set_target_properties(pushtrace_core PROPERTIES C_EXTENSIONS OFF PREFIX "lib" SUFFIX ".so")
target_include_directories(pushtrace_core PRIVATE . .. ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(pushtrace_core PRIVATE -Wno-missing-field-initializers)
# GCC clears and copies rows with `rep` instructions, whose start takes longer than the C library's whole work.
if(CMAKE_C_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  target_compile_options(pushtrace_core PRIVATE -mstringop-strategy=libcall)
endif()
pushtrace_library(pushtrace_core)
