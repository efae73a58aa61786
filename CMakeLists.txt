cmake_minimum_required(VERSION 3.20)
project(capskit LANGUAGES NONE)

# The kernels are written in the vector extensions of GCC and Clang. Without those, capskit still
# installs, and runs on its references.
include(CheckLanguage)
check_language(CXX)
if(CMAKE_CXX_COMPILER AND NOT WIN32)
  enable_language(CXX)
endif()
if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  message(WARNING "Found no GCC or Clang, so capskit is built without its CPU kernels.")
  return()
endif()

option(CAPSKIT_SANITIZE "Build with the address and undefined-behaviour sanitizers" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
file(GLOB sources CONFIGURE_DEPENDS src/capskit/kernels/*/*.cpp)

# One library per instruction set: in a single one, the linker could keep the AVX-512 copy of
# an inline function and hand it to the baseline code.
function(add_kernels name lanes)
  add_library(${name} MODULE ${sources})
  set_target_properties(${name} PROPERTIES PREFIX "libcapskit_" SUFFIX ".so")
  target_include_directories(${name} PRIVATE src/capskit/kernels)
  target_compile_definitions(${name} PRIVATE CAPSKIT_LANES=${lanes})
  target_compile_options(${name} PRIVATE -Wall -Wextra -Wno-psabi -ffp-contract=fast ${ARGN})
  if(CAPSKIT_SANITIZE)
    set(checks -fsanitize=address,undefined -fno-sanitize-recover=all)
    target_compile_options(${name} PRIVATE ${checks} -g -O1)
    target_link_options(${name} PRIVATE ${checks})
  endif()
  install(TARGETS ${name} DESTINATION capskit/kernels/lib)
endfunction()

add_kernels(baseline 4)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  add_kernels(avx2 8 -mavx2 -mfma)
  add_kernels(avx512 16 -mavx512f -mfma)
endif()
if(CAPSKIT_SANITIZE)
  # AVX-512's lane count and block sizes in ordinary instructions, to check them on any CPU.
  add_kernels(wide 16)
endif()
