cmake_minimum_required(VERSION 3.25.2) # the first that knows C++20 for CUDA
project(pygno LANGUAGES CXX)

option(PYGNO_WERROR "Treat warnings as errors" OFF)
option(PYGNO_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
option(PYGNO_EMULATE "Build the CUDA kernels for the CPU as well, for tests" OFF)
set(PYGNO_CUDA AUTO CACHE STRING "Build the CUDA kernels: ON, OFF, or AUTO if nvcc works")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

# What all our own code is compiled with.
add_library(options INTERFACE)
target_include_directories(options INTERFACE csrc)
target_compile_options(options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra;-Xptxas=--warn-on-spills>")
if(PYGNO_WERROR)
  target_compile_options(options INTERFACE
    $<$<COMPILE_LANGUAGE:CXX>:-Werror> $<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings>)
endif()
if(PYGNO_SANITIZE)
  set(sanitize -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_compile_options(options INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:${sanitize};-O1;-g1>")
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
endfunction()

function(add_cpu_backend name)
  add_backend(${name} csrc/cpu/attention.cpp csrc/cpu/integral.cpp csrc/cpu/reduce.cpp
              csrc/cpu/search.cpp csrc/cpu/nearest.cpp csrc/cpu/layout.cpp csrc/cpu/threads.cpp
              csrc/cpu/modulated_mlp.cpp)
  target_compile_options(${name} PRIVATE -ffp-contract=fast -fno-math-errno ${ARGN})
  install(TARGETS ${name} LIBRARY DESTINATION pygno/ops)
endfunction()

add_cpu_backend(_baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_cpu_backend(_avx2 -mavx2 -mfma)
  add_cpu_backend(_avx512 -mavx512f -mavx512vl -mavx512bw -mavx512dq -mfma)
endif()

set(cuda_sources csrc/cuda/integral.cu csrc/cuda/launch.cu csrc/cuda/reduce.cu csrc/cuda/search.cu)

if(NOT DEFINED ENV{CUDAARCHS})
  set(ENV{CUDAARCHS} "80-real;90") # The second also embeds PTX, for later GPUs.
endif()

set(with_cuda ${PYGNO_CUDA})
if(PYGNO_CUDA STREQUAL "AUTO")
  find_package(CUDAToolkit 12 QUIET)
  include(CheckLanguage)
  check_language(CUDA)
  set(with_cuda OFF)
  if(CUDAToolkit_FOUND AND CMAKE_CUDA_COMPILER)
    set(with_cuda ON)
  endif()
endif()
message(STATUS "pygno: CUDA kernels ${with_cuda}")

if(with_cuda)
  set(CMAKE_CUDA_ARCHITECTURES $ENV{CUDAARCHS})
  enable_language(CUDA)
  add_backend(_cuda ${cuda_sources})
  target_compile_definitions(_cuda PRIVATE PYGNO_GPU)
  set_target_properties(_cuda PROPERTIES
    CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY Static CUDA_VISIBILITY_PRESET hidden)
  if(PYGNO_CUDA STREQUAL "AUTO") # Built during the install, where a failure can be let pass.
    set_target_properties(_cuda PROPERTIES EXCLUDE_FROM_ALL ON)
    install(CODE "
      execute_process(RESULT_VARIABLE failed COMMAND
        \"${CMAKE_COMMAND}\" --build \"${CMAKE_BINARY_DIR}\" --config $<CONFIG> --target _cuda)
      if(failed)
        message(WARNING \"pygno: nvcc failed, so the CUDA kernels are left out\")
      else()
        file(INSTALL \"$<TARGET_FILE:_cuda>\" DESTINATION \"\${CMAKE_INSTALL_PREFIX}/pygno/ops\")
      endif()")
  else()
    install(TARGETS _cuda LIBRARY DESTINATION pygno/ops)
  endif()
endif()

if(PYGNO_EMULATE)
  if(with_cuda)
    message(FATAL_ERROR "PYGNO_EMULATE compiles the .cu files as C++, so it needs PYGNO_CUDA=OFF")
  endif()
  set_source_files_properties(${cuda_sources} PROPERTIES LANGUAGE CXX)
  add_backend(_emulated ${cuda_sources} tests/emulator/emulator.cpp)
  target_compile_definitions(_emulated PRIVATE PYGNO_GPU PYGNO_EMULATED)
  target_include_directories(_emulated PRIVATE tests/emulator)
endif()
