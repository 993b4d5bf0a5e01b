# libaccel_cpu: plain C, loaded with ctypes, linked against neither Python nor torch.
include(CheckCCompilerFlag)
include(TestBigEndian)

test_big_endian(big_endian)
if(WIN32 OR big_endian OR NOT CMAKE_SIZEOF_VOID_P EQUAL 8
   OR NOT CMAKE_C_COMPILER_ID MATCHES "GNU|Clang|IntelLLVM")
  message(WARNING "Accel's native CPU kernels need GCC or Clang on a 64-bit little-endian Unix, "
                  "so they are not built.")
  return()
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# With contraction off, a result does not depend on which copy of a loop computed it.
add_compile_options(-ffp-contract=off -fno-math-errno -Wall -Wextra -Wno-unused-parameter)

find_package(Threads REQUIRED)
add_library(accel_cpu MODULE csrc/library.c csrc/pool.c)
target_link_libraries(accel_cpu PRIVATE Threads::Threads m)
set_target_properties(accel_cpu PROPERTIES PREFIX lib SUFFIX .so)
install(TARGETS accel_cpu LIBRARY DESTINATION accel_cpu)

# Compile the kernels once more, over csrc/simd/<header>, if the compiler knows the flags.
function(add_instruction_set name header)
  if(ARGN)
    string(JOIN " " CMAKE_REQUIRED_FLAGS ${ARGN})
    check_c_compiler_flag("" compiles_${name})
    if(NOT compiles_${name})
      return()
    endif()
  endif()
  add_library(kernels_${name} OBJECT
    csrc/kernels/attention.c
    csrc/kernels/embedding.c
    csrc/kernels/experts.c
    csrc/kernels/ggml.c
    csrc/kernels/indexer.c
    csrc/kernels/kernel_set.c
    csrc/kernels/linear.c
    csrc/kernels/packing.c
    csrc/kernels/quantize.c
    csrc/kernels/recurrent.c
    csrc/kernels/rounding.c
    csrc/kernels/rowwise.c
    csrc/kernels/sample.c
    csrc/kernels/spans.c
    csrc/kernels/sparse_attention.c
    csrc/kernels/streams.c
    csrc/kernels/stripes.c
    csrc/kernels/tiles.c
    csrc/kernels/widening.c)
  target_compile_options(kernels_${name} PRIVATE ${ARGN})
  target_compile_definitions(kernels_${name} PRIVATE INSTRUCTION_SET=${name} SIMD_HEADER="${header}")
  target_compile_definitions(accel_cpu PRIVATE HAVE_${name})
  target_link_libraries(accel_cpu PRIVATE kernels_${name})
endfunction()

add_instruction_set(portable portable.h)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  set(avx2 -mavx2 -mfma -mf16c)
  add_instruction_set(avx2 avx2.h ${avx2})
  add_instruction_set(avx_vnni avx2.h ${avx2} -mavxvnni)
  add_instruction_set(avx512_vnni avx512.h ${avx2}
    -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_instruction_set(neon_dot neon.h -march=armv8.2-a+dotprod)
endif()
