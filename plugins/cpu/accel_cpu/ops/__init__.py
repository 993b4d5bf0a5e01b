"""The ctypes side of each op in csrc/accel_cpu.h."""
