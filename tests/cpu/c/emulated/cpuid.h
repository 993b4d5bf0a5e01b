/* A CPU that has everything. */
#pragma once

enum { bit_F16C = 1, bit_AVXVNNI = 1 };

#define __builtin_cpu_supports(feature) 1
#define __get_cpuid(leaf, a, b, c, d) (*(a) = *(b) = *(c) = *(d) = 1)
#define __get_cpuid_count(leaf, subleaf, a, b, c, d) __get_cpuid(leaf, a, b, c, d)
