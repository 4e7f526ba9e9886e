cmake_minimum_required(VERSION 3.21)
project(kta LANGUAGES C)
set(CMAKE_C_STANDARD 11)

option(KTA_OPENMP "Use OpenMP if the compiler has it" ON)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
include(UseCython)
if(KTA_OPENMP)
  find_package(OpenMP COMPONENTS C)
endif()

set(core ${CMAKE_CURRENT_SOURCE_DIR}/src/kta/_core)
include_directories(${core}/simd)
if(NOT MSVC)
  # These two let selects and sqrt vectorize; unlike -ffast-math, they change no result.
  add_compile_options(-fno-trapping-math -fno-math-errno -ffp-contract=fast)
endif()

function(add_extension name source)
  python_add_library(${name} MODULE ${source} WITH_SOABI)
  if(OpenMP_C_FOUND)
    target_link_libraries(${name} PRIVATE OpenMP::OpenMP_C)
  endif()
  install(TARGETS ${name} DESTINATION kta/_core)
endfunction()

# Cython's memoryview code is most of a module's build time, so all modules share one copy.
add_custom_command(OUTPUT cython_runtime.c VERBATIM
  COMMAND Python::Interpreter -m cython --generate-shared=cython_runtime.c)
add_extension(cython_runtime cython_runtime.c)

file(GLOB sources CONFIGURE_DEPENDS ${core}/*.pyx)
foreach(source ${sources})
  cmake_path(GET source STEM name)
  cython_transpile(${source} LANGUAGE C OUTPUT_VARIABLE translated CYTHON_ARGS
    -3 -I ${CMAKE_CURRENT_SOURCE_DIR}/src --shared=kta._core.cython_runtime
    -X boundscheck=False -X wraparound=False -X cdivision=True -X initializedcheck=False)
  add_extension(${name} ${translated})
endforeach()

# The SIMD primitives: one source, compiled once for each instruction set.
function(add_variant name bytes)
  add_library(simd_${name} OBJECT ${core}/simd/primitives.c)
  set_target_properties(simd_${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_definitions(simd_${name} PRIVATE VARIANT=kta_${name} VECTOR_BYTES=${bytes})
  target_compile_options(simd_${name} PRIVATE ${ARGN})
  target_link_libraries(cpu PRIVATE simd_${name})
endfunction()

target_sources(cpu PRIVATE ${core}/simd/detect.c)
add_variant(baseline 16)
include(CheckSymbolExists)
check_symbol_exists(__x86_64__ "" KTA_GNU_X86)
check_symbol_exists(_M_X64 "" KTA_MSVC_X86)
if(MSVC AND KTA_MSVC_X86)
  add_variant(avx2 32 /arch:AVX2)
  add_variant(avx512 64 /arch:AVX512)
elseif(KTA_GNU_X86)
  add_variant(avx2 32 -mavx2 -mfma)
  add_variant(avx512 64 -mavx512f -mavx512dq -mavx512vl -mfma -mprefer-vector-width=512)
endif()
