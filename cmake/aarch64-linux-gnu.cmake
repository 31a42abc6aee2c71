# Cross-builds for 64-bit Arm with Debian's gcc-aarch64-linux-gnu:
#   cmake -B build-aarch64 --toolchain cmake/aarch64-linux-gnu.cmake -DCMAKE_SYSROOT=FOLDER
# FOLDER holds the target's libraries; `scripts/variants aarch64` unpacks Debian's into one. Without it, the
# libraries are those of the system's arm64 packages.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_LIBRARY_ARCHITECTURE aarch64-linux-gnu)

set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
# The search for MPI would ask the host's mpicc.
option(BORAX_WITH_MPI "Build libborax_dist" OFF)

# A plain Armv8.0 processor: what runs on it runs on all, and its emulation is the quickest.
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -cpu cortex-a72 -L)
if(CMAKE_SYSROOT)
    list(APPEND CMAKE_CROSSCOMPILING_EMULATOR ${CMAKE_SYSROOT})
else()
    list(APPEND CMAKE_CROSSCOMPILING_EMULATOR /usr/aarch64-linux-gnu)
endif()
