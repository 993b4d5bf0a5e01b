cmake_minimum_required(VERSION 3.18)
project(accel LANGUAGES NONE)

# Without a compiler the install still succeeds, and the CPU backend runs on the reference ops.
include(CheckLanguage)
check_language(C)
if(CMAKE_C_COMPILER)
  enable_language(C)
  add_subdirectory(plugins/cpu)
else()
  message(WARNING "No C compiler was found, so Accel's native CPU kernels are not built.")
endif()
