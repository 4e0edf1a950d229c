"""CUDA C and OpenCL C as tables. A dialect may supply a faster primitive, never a second algorithm."""

from typing import NamedTuple


class Dialect(NamedTuple):
    prelude: str
    entry: str  # The kernel's head, up to its parameters.
    awaiting: str  # What comes before its first access to global memory.
    address_spaces: dict[str, str]
    local_array: str
    branches_around_barriers: bool  # Whether all its compilers can be trusted with that.
    primitives: dict[str, str]  # Formatted with the operands, and with the result's C type as `type`.


_U128_COMPARISONS = """\
DEVICE bool u128_less(u128 a, u128 b) { return a.y < b.y || (a.y == b.y && a.x < b.x); }
DEVICE bool u128_equal(u128 a, u128 b) { return a.y == b.y && a.x == b.x; }
"""

CUDA = Dialect(
    prelude="""\
typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned int u32; typedef unsigned long long u64;
typedef ulonglong2 u128; typedef float f32; typedef double f64;
#define DEVICE static __device__ __forceinline__
// A launch may come before the stream's last kernel has ended. Once that has, the next launch may come too.
DEVICE void await_earlier_launches() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}
template <int WIDTH> DEVICE u32 subgroup_max(u32 value) {
#if __CUDA_ARCH__ >= 800
    if (WIDTH == 32) return __reduce_max_sync(~0u, value);
#endif
    for (int step = WIDTH / 2; step; step /= 2) value = max(value, __shfl_xor_sync(~0u, value, step));
    return value;
}
DEVICE i32 subgroup_sum(i32 value) {
#if __CUDA_ARCH__ >= 800
    return __reduce_add_sync(~0u, value);
#else
    for (int step = 16; step; step /= 2) value += __shfl_xor_sync(~0u, value, step);
    return value;
#endif
}
"""
    + _U128_COMPARISONS,
    entry='extern "C" __global__ void __launch_bounds__({group_size}) {name}',
    awaiting="await_earlier_launches();",
    address_spaces={"global": "", "local": ""},
    local_array="__shared__ __align__(16) {type} {name}[{count}];",
    branches_around_barriers=True,
    primitives={
        "local_id": "(i32)threadIdx.x",
        "group_id": "(i64)blockIdx.x",
        "barrier": "__syncthreads()",
        "atomic_add": "atomicAdd({0}, {1})",
        "atomic_min": "atomicMin({0}, {1})",
        "atomic_or": "atomicOr({0}, {1})",
        "count_bits": "__popcll({0})",
        "count_bits32": "__popc({0})",
        "leading_zeros": "__clzll({0})",
        "leading_zeros32": "__clz({0})",
        "join": "make_ulonglong2({1}, {0})",
        "f32 from bits": "__uint_as_float({0})",
        "f64 from bits": "__longlong_as_double({0})",
        "bits of f32": "({type})__float_as_uint({0})",
        "bits of f64": "({type})__double_as_longlong({0})",
        "subgroup_max": "subgroup_max<{1}>({0})",
        "subgroup_sum": "subgroup_sum({0})",
        "subgroup_ballot": "__ballot_sync(~0u, {0})",
    },
)

OPENCL = Dialect(
    prelude="""\
#pragma OPENCL FP_CONTRACT OFF
typedef char i8; typedef short i16; typedef int i32; typedef long i64;
typedef uchar u8; typedef ushort u16; typedef uint u32; typedef ulong u64;
typedef ulong2 u128; typedef float f32;
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64;
#endif
#define DEVICE
"""
    + _U128_COMPARISONS,
    entry="__kernel __attribute__((reqd_work_group_size({group_size}, 1, 1))) void {name}",
    awaiting="",
    address_spaces={"global": "__global ", "local": "__local "},
    local_array="__local {type} {name}[{count}] __attribute__((aligned(16)));",
    branches_around_barriers=False,
    primitives={
        "local_id": "(i32)get_local_id(0)",
        "group_id": "(i64)get_group_id(0)",
        "barrier": "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)",
        "atomic_add": "atomic_add({0}, {1})",
        "atomic_min": "atomic_min({0}, {1})",
        "atomic_or": "atomic_or({0}, {1})",
        "count_bits": "(i32)popcount({0})",
        "count_bits32": "(i32)popcount({0})",
        "leading_zeros": "(i32)clz({0})",
        "leading_zeros32": "(i32)clz({0})",
        "join": "(ulong2)({1}, {0})",
        "f32 from bits": "as_float({0})",
        "f64 from bits": "as_double({0})",
        "bits of f32": "({type})as_uint({0})",
        "bits of f64": "({type})as_ulong({0})",
    },
)
