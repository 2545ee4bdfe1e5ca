// What generated OpenCL kernels are written with. It needs OpenCL C 1.2 and no extension.

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64;
#endif
typedef float f32;
typedef long i64;
typedef int i32;
typedef short i16;
typedef char i8;
typedef ulong u64;
typedef uint u32;
typedef ushort u16;
typedef uchar u8;

#define FUNCTION static inline
#define GLOBAL __global
#define F32_INFINITY INFINITY
#define F32_NAN NAN

// OpenCL fuses a multiply with an add only within one expression, and kernels have no other such.
#define fused(a, b, c) ((a) * (b) + (c))

FUNCTION f32 from_f16(u16 bits) { return vload_half(0, (const half*)&bits); }

FUNCTION u16 to_f16(f32 value) {
  u16 bits;
  vstore_half_rte(value, 0, (half*)&bits);
  return bits;
}
