cmake_minimum_required(VERSION 3.18)
project(nnbounds LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

find_package(Threads REQUIRED)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

# Every operation must round exactly as written. Giving up errno and traps changes no value.
set(STRICT -Wall -Wextra -Wno-psabi -fno-fast-math -ffp-contract=off -fno-math-errno -fno-trapping-math)

nanobind_add_module(_kernels NOMINSIZE kernels/module.cpp kernels/buffers.cpp kernels/mappings.cpp kernels/threads.cpp)
target_compile_options(_kernels PRIVATE ${STRICT})
target_link_libraries(_kernels PRIVATE Threads::Threads)

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  list(APPEND STRICT -fno-tree-loop-distribute-patterns)  # loops over a few digits are quicker than memcpy
endif()

# The kernels are compiled once for each instruction set, each in a namespace of its own.
function(add_instruction_set name)
  add_library(kernels_${name} OBJECT kernels/instruction_set.cpp)
  target_compile_definitions(kernels_${name} PRIVATE NNBOUNDS_ISA=${name})
  target_compile_options(kernels_${name} PRIVATE ${STRICT} ${ARGN})
  target_link_libraries(_kernels PRIVATE kernels_${name})
endfunction()

add_instruction_set(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  add_instruction_set(avx2 -mavx2 -mfma)
  add_instruction_set(avx512 -mavx512f -mavx512dq -mavx512vl -mavx512bw -mavx512vnni -mfma -mprefer-vector-width=512)
  target_compile_definitions(_kernels PRIVATE NNBOUNDS_X86)
endif()

install(TARGETS _kernels LIBRARY DESTINATION nnbounds)
