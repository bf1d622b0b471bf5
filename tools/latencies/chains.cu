// Kernels with nothing to do but wait for their own last result, so that the compiler leaves the least that it
// may. They supply the pairs that libraries seldom put close together. They are compiled and never run.
#include <cstdint>

using Word = uint32_t;

#define STEP(name, code)                                                      \
  struct name {                                                               \
    static __device__ __forceinline__ void step(Word& x, Word y) {            \
      asm volatile("{.reg .pred p; .reg .b16 l, h; .reg .b32 t; .reg .b64 w;" \
                   code "}" : "+r"(x) : "r"(y));                              \
    }                                                                         \
  }

STEP(Alu, "shf.l.wrap.b32 %0, %0, %1, %1;");
STEP(Fma, "fma.rn.f32 %0, %0, %1, %1;");
STEP(Half, "mul.rn.f16x2 %0, %0, %1;");
STEP(HalfFma, "fma.rn.f16x2 %0, %0, %1, %1; fma.rn.f16x2 %0, %0, %1, %0;");
STEP(HalfToFloat, "mov.b32 {l, h}, %0; cvt.f32.f16 %0, l;");
STEP(HalfCompare, "mov.b32 {l, h}, %0; mov.b32 {_, h}, %1; setp.lt.f16 p, l, h; selp.b32 %0, %1, 7, p;");
STEP(HalfGuard, "mov.b32 {l, h}, %0; setp.lt.f16 p, l, h; @p ld.volatile.shared.b32 %0, [%1];");
STEP(Double, "mov.b64 w, {%0, %1}; fma.rn.f64 w, w, w, w; mov.b64 {%0, _}, w;");
STEP(Wide, "mul.wide.u32 w, %0, %1; mov.b64 {%0, t}, w; mad.wide.u32 w, t, %1, w; mov.b64 {_, %0}, w;");
STEP(WideAddend, "mov.b64 w, {%0, %0}; mad.wide.u32 w, %1, %1, w; mov.b64 {%0, _}, w;");
STEP(High, "mul.hi.u32 %0, %0, %1;");
STEP(Special, "ex2.approx.ftz.f32 %0, %0;");
STEP(Shuffle, "shfl.sync.bfly.b32 %0, %0, 1, 31, -1;");
STEP(Ballot, "setp.lt.u32 p, %0, %1; vote.sync.ballot.b32 %0, p, -1;");
STEP(Any, "setp.lt.u32 p, %0, %1; vote.sync.any.pred p, p, -1; selp.b32 %0, %1, 7, p;");
STEP(Reduce, "redux.sync.add.u32 %0, %0, -1;");
STEP(Match, "match.any.sync.b32 %0, %0, -1;");
STEP(Constant, "ld.const.b32 t, [%0]; xor.b32 %0, %0, t;");
STEP(Carry, "mad.lo.cc.u32 t, %0, %1, %1; madc.hi.cc.u32 %0, %0, %1, %1; addc.u32 %0, %0, t;");
STEP(Convert, "cvt.rzi.u32.f32 t, %0; xor.b32 %0, %0, t;");
STEP(Store, "st.volatile.shared.b32 [%1], %0;");
STEP(Clock, "mov.u64 w, %%clock64; mov.b64 {%0, t}, w; st.volatile.shared.b32 [%1], t;");
STEP(Elect, "elect.sync _|p, -1; @p st.volatile.shared.b32 [%1], %0;");

// A product's result comes back as the next one's addend; then as its factor; then it leaves for `x`.
#define PRODUCT(name, shape, types, d, a, b)                                                \
  struct name {                                                                             \
    static __device__ __forceinline__ void step(Word& x, Word y) {                          \
      Word c[4] = {x, x, x, x}, e[4] = {y, y, y, y};                                        \
      multiply(c, e, e);                                                                    \
      multiply(c, e, e);                                                                    \
      multiply(e, c, c);                                                                    \
      x = e[0];                                                                             \
    }                                                                                       \
    static __device__ __forceinline__ void multiply(Word* c, const Word* f, const Word* g) { \
      asm volatile("mma.sync.aligned." shape ".row.col." types " " d "," a "," b "," d ";"  \
                   : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])                         \
                   : "r"(f[0]), "r"(f[1]), "r"(f[2]), "r"(f[3]), "r"(g[0]), "r"(g[1]));     \
    }                                                                                       \
  }
#define D2 "{%0,%1}"
#define D4 "{%0,%1,%2,%3}"
#define A1 "{%4}"
#define A2 "{%4,%5}"
#define A4 "{%4,%5,%6,%7}"
#define B1 "{%8}"
#define B2 "{%8,%9}"

PRODUCT(F16K16, "m16n8k16", "f32.f16.f16.f32", D4, A4, B2);
PRODUCT(F16K8, "m16n8k8", "f32.f16.f16.f32", D4, A2, B1);
PRODUCT(HalvesK16, "m16n8k16", "f16.f16.f16.f16", D2, A4, B2);
PRODUCT(HalvesK8, "m16n8k8", "f16.f16.f16.f16", D2, A2, B1);
PRODUCT(Bf16K16, "m16n8k16", "f32.bf16.bf16.f32", D4, A4, B2);
PRODUCT(Bf16K8, "m16n8k8", "f32.bf16.bf16.f32", D4, A2, B1);
PRODUCT(Tf32K8, "m16n8k8", "f32.tf32.tf32.f32", D4, A4, B2);
PRODUCT(Tf32K4, "m16n8k4", "f32.tf32.tf32.f32", D4, A2, B1);
PRODUCT(S8K32, "m16n8k32", "s32.s8.s8.s32", D4, A4, B2);
PRODUCT(S8K16, "m16n8k16", "s32.s8.s8.s32", D4, A2, B1);
PRODUCT(S8M8, "m8n8k16", "s32.s8.s8.s32", D2, A1, B1);
PRODUCT(U8K32, "m16n8k32", "s32.u8.u8.s32", D4, A4, B2);
PRODUCT(U8K16, "m16n8k16", "s32.u8.u8.s32", D4, A2, B1);
PRODUCT(U8S8K32, "m16n8k32", "s32.u8.s8.s32", D4, A4, B2);
PRODUCT(S8U8K32, "m16n8k32", "s32.s8.u8.s32", D4, A4, B2);
PRODUCT(BitsK256, "m16n8k256", "s32.b1.b1.s32.and.popc", D4, A4, B2);

template <class First, class Second>
__device__ __forceinline__ void both_ways(Word& x, Word y) {
  First::step(x, y);
  Second::step(x, y);
  First::step(x, y);
}

template <class First, class... Seconds>
__global__ void chain(Word* words) {
  Word x = words[threadIdx.x], y = words[threadIdx.x + 32];
  (both_ways<First, Seconds>(x, y), ...);
  words[threadIdx.x] = x;
}

#define SCALARS \
  Alu, Fma, Half, HalfFma, HalfToFloat, HalfCompare, HalfGuard, Double, Wide, WideAddend, High, Special, Shuffle, \
      Ballot, Any, Reduce, Match, Constant, Carry, Convert, Store, Clock, Elect
#define PRODUCTS \
  F16K16, F16K8, HalvesK16, HalvesK8, Bf16K16, Bf16K8, Tf32K8, Tf32K4, S8K32, S8K16, S8M8, U8K32, U8K16, \
      U8S8K32, S8U8K32, BitsK256

template <class... Firsts>
void* const chains[] = {reinterpret_cast<void*>(chain<Firsts, SCALARS>)...};

void* const* every_chain = chains<SCALARS, PRODUCTS>;

// A clock depends on nothing, so in a chain the compiler reads it early. Here its use is all that there is to do.
template <class Use, bool is_wide>
__global__ void timed(Word* words) {
  Word* own = words + threadIdx.x;
  Word x, y = *own, high = 0;
  asm volatile("st.volatile.shared.b32 [%0], %0;" ::"r"(y));
  if (is_wide)
    asm volatile("{.reg .b64 w; mov.u64 w, %%clock64; mov.b64 {%0, %1}, w;}" : "=r"(x), "=r"(high));
  else
    asm volatile("mov.u32 %0, %%clock;" : "=r"(x));
  Word start = x;  // Kept, or a result would take its register and have to wait longer for that.
  Use::step(x, y);
  *own = x, own[32] = start ^ high;
}

template <class... Uses>
void* const timings[] = {reinterpret_cast<void*>(timed<Uses, false>)...,
                         reinterpret_cast<void*>(timed<Uses, true>)...};

void* const* every_timing = timings<SCALARS>;
