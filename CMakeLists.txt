cmake_minimum_required(VERSION 3.20)
project(pygno LANGUAGES CXX)

option(PYGNO_WERROR "Treat warnings as errors" OFF)
option(PYGNO_SANITIZE "Build with AddressSanitizer and UBSan" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

# What all our own code is compiled with.
add_library(options INTERFACE)
target_include_directories(options INTERFACE csrc)
target_compile_options(options INTERFACE -Wall -Wextra $<$<BOOL:${PYGNO_WERROR}>:-Werror>)
if(PYGNO_SANITIZE)
  set(sanitize -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_compile_options(options INTERFACE ${sanitize} -O1 -g1)
  target_link_options(options INTERFACE ${sanitize})
endif()

nanobind_build_library(nanobind-static AS_SYSINCLUDE)
add_library(bindings OBJECT csrc/bindings.cpp)
target_link_libraries(bindings PRIVATE options nanobind-static)

# Each back end is a module of its own, so the linker cannot mix code for different instruction
# sets, and Python imports only one that the machine can run.
function(add_backend name)
  nanobind_add_module(${name} NOMINSIZE NB_SUPPRESS_WARNINGS csrc/module.cpp ${ARGN})
  target_compile_definitions(${name} PRIVATE PYGNO_MODULE=${name})
  target_link_libraries(${name} PRIVATE options bindings)
  install(TARGETS ${name} LIBRARY DESTINATION pygno/ops)
endfunction()

function(add_cpu_backend name)
  add_backend(${name} csrc/cpu/integral.cpp csrc/cpu/reduce.cpp csrc/cpu/search.cpp
              csrc/cpu/threads.cpp)
  target_compile_options(${name} PRIVATE -ffp-contract=fast -fno-math-errno ${ARGN})
endfunction()

add_cpu_backend(_baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_cpu_backend(_avx2 -mavx2 -mfma)
  add_cpu_backend(_avx512 -mavx512f -mavx512vl -mavx512bw -mavx512dq -mfma)
endif()
