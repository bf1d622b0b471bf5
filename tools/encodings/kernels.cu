// Makes ptxas emit instructions and operand forms that NVIDIA's libraries seldom use. These never run.
#include <cooperative_groups.h>
#include <cstdint>
#include <cstdio>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

// Each operand in turn is a register, a kernel parameter, a literal or a uniform register.
#define MIXES(T, F, K)                                                                                  \
    [](T *p, T u) {                                                                                     \
        T *q = p + threadIdx.x * 32, a = q[0], b = q[1], c = q[2], k = K;                               \
        auto f = [](T a, T b, T c) -> T { return F; };                                                  \
        q[3] = f(a, b, c), q[4] = f(u, b, c), q[5] = f(a, u, c), q[6] = f(a, b, u), q[7] = f(k, b, c);  \
        q[8] = f(a, k, c), q[9] = f(a, b, k), q[10] = f(u, u, u), q[11] = f(u, k, u), q[12] = f(u, u, k); \
    }
#define JOINED(a, b) a##b
#define NAMED(line) JOINED(mix, line)
#define MIX(T, K, F) \
    __global__ void NAMED(__LINE__)(T * p, T u) { MIXES(T, F, K)(p, u); }
#define PTX(T, R, text)                                                 \
    [](T a, T b, T c) {                                                 \
        T d;                                                            \
        asm(text ";" : "=" R(d) : R(a), R(b), R(c));                    \
        return d;                                                       \
    }(a, b, c)
#define MIX_PTX(text) MIX(unsigned, 0x3c1u, PTX(unsigned, "r", text))

MIX(float, 1.5f, __fmaf_rd(a, b, c) + __fmul_ru(a, b) * __fadd_rz(b, c))
MIX(float, 1.5f, __saturatef(a * b) + fminf(b, c) + (a < b ? c : b) + (float)(a >= c))
MIX(float, 1.5f, __sinf(a) + __log2f(b) + rsqrtf(c) + __tanhf(a) + a / c + rintf(b) + truncf(c))
MIX(float, 1.5f, (int)a + (unsigned char)b + (long long)c + (short)c + (double)a * 1.1)
MIX(double, 1.5, __fma_rd(a, b, c) + __dmul_ru(a, b) * __dadd_rz(b, c))
MIX(double, 1.5, fmin(a, b) + (a < c ? b : c) + a / c + sqrt(b) + rint(b) + (int)a + (long long)b + (float)c)
MIX(int, 77, __mulhi(a, b) + c + min(a, b) + abs(c) + __popc(a) + __clz(b) + __brev(c) + (a >> b) + a / c)
MIX(int, 77, __sad(a, b, c) ^ __dp4a(a, b, c) ^ __dp2a_lo(a, b, c) ^ __byte_perm(a, b, c) ^ __mul24(a, b))
MIX(int, 77, __vimax3_s32(a, b, c) ^ __viaddmin_s32(a, b, c) ^ __vimax_s16x2_relu(a, b) ^ __vadd2(a, c))
MIX(int, 77, __vabsdiffu4(a, b) ^ __vsadu4(a, c) ^ __viaddmax_s16x2(a, b, c) ^ __vcmpgtu4(b, c))
MIX(int, 77, __funnelshift_l(a, b, c) ^ __funnelshift_rc(a, b, c) ^ (int)(float)a ^ (int)(0.3 * b))
MIX(int, 7, __shfl_sync(~0u, a, b) + __shfl_up_sync(~0u, a, c, 8) + __shfl_xor_sync(a, b, c, a))
MIX(int, 7, __match_any_sync(~0u, a) + __reduce_add_sync(~0u, b) + __reduce_min_sync(a, c) + __ballot_sync(b, c))
MIX(int, 7, __syncthreads_count(a) + __syncthreads_and(b) + __syncthreads_or(c) + __all_sync(~0u, a > b))
MIX(long long, 0x123456789, a * b + c + __mul64hi(a, c) + (a << b) + (b >> c) + min(a, c) + (a < b))
MIX(unsigned long long, 0x123456789, a + b + c + __umul64hi(a, c) + a % b + (float)c + (double)a)
MIX(__half2, __float2half2_rn(1.5f), __hfma2(a, b, c) + __hmul2_rn(a, b) + __hmin2(b, c) + __hlt2(a, c))
MIX(__half2, __float2half2_rn(1.5f), __hbgt2(a, b) ? __hfma2_relu(a, b, c) : h2exp2(c))
MIX(__half, __float2half(1.5f), a < b ? __hfma(a, b, c) : __hadd_sat(b, c) * __hmax(a, c))
MIX(__nv_bfloat162, __float2bfloat162_rn(1.5f), __hfma2(a, b, c) + __hmin2(b, c) * __hlt2(a, c))
MIX(__nv_bfloat16, __float2bfloat16(1.5f), a < b ? __hfma(a, b, c) : __hadd(b, c) * __hmax(a, c))
MIX(float, 1.5f, (float)__nv_fp8_e4m3(a) + (float)__nv_fp8_e5m2(b) + __half2float(__float2half_rz(c)))
MIX(__nv_bfloat162, __float2bfloat162_rn(1.5f), __hmul2_rn(a, b) + __hmax2(b, c) + __hadd2_rn(a, c))
MIX_PTX("bfe.s32 %0, %1, %2, %3")
MIX_PTX("bfi.b32 %0, %1, %2, %3, 5")
MIX_PTX("bmsk.wrap.b32 %0, %1, %2")
MIX_PTX("szext.wrap.s32 %0, %1, %2")
MIX_PTX("lop3.b32 %0, %1, %2, %3, 0x96")
MIX_PTX("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %3")
MIX_PTX("cvt.pack.sat.s16.s32 %0, %1, %2")
MIX_PTX("cvt.sat.s8.s32 %0, %1")
MIX_PTX("cvt.rna.tf32.f32 %0, %1")
MIX_PTX("cvt.rn.bf16x2.f32 %0, %1, %2")
MIX_PTX("fma.rn.oob.f16x2 %0, %1, %2, %3; fma.rn.oob.relu.f16x2 %0, %0, %2, %3")
MIX_PTX("fma.rn.oob.bf16x2 %0, %1, %2, %3; fma.rn.oob.relu.bf16x2 %0, %0, %2, %3")
MIX_PTX("{ .reg .b16 h; .reg .f64 d; mov.b32 {_, h}, %1; cvt.f64.f16 d, h; mov.b64 {_, %0}, d; } not.b32 %0, %0")
MIX_PTX("tanh.approx.f16x2 %0, %1")
MIX_PTX("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1")

// A narrow source may be any part of its register.
template <class From, class... To> __global__ void conversions(unsigned *p, unsigned u)
{
    for (unsigned word : {p[threadIdx.x], u})
        for (int part = 0; part < 4 / sizeof(From); part++) {
            unsigned bits = word >> 8 * sizeof(From) * part;
            From value = *(From *)&bits;
            ((*(To *)(p += 64) = (To)value), ...);
        }
}
template <class... From>
void *const converting[] = {(void *)conversions<From, __half, __nv_bfloat16, float, double, short, int, long long>...};
void *const *every_conversion = converting<int8_t, uint8_t, short, unsigned short, int, __half, __nv_bfloat16, float>;

template <class T> __device__ __forceinline__ T atomics(T *p, T a)
{
    atomicAdd(p + 1, a);
    return atomicAdd(p, a) + atomicCAS(p + 2, a, a + 1) + atomicExch(p + 3, a) + atomicMin(p + 4, a);
}

template <class T> __global__ void atomic(T *global, T **generic, int at)
{
    __shared__ T shared[256];
    T a = global[threadIdx.x];
    a += atomics(global + threadIdx.x, a) + atomics(global, a) + atomics(generic[threadIdx.x], a);
    global[9] = atomics(shared + threadIdx.x, a) + atomics(shared + at, a) + atomics(shared, (T)1);
}
template __global__ void atomic(unsigned *, unsigned **, int);
template __global__ void atomic(unsigned long long *, unsigned long long **, int);

__constant__ int table[256];

__global__ void memory(int *p, float *f, double *d, __half2 *h, int at)
{
    int *q = p + threadIdx.x;
    volatile int local[40];
    local[*q] = table[*q] + table[at] + __ldg(q + 1) + __ldcg(q + 2) + __ldcs(q + 3) + __ldcv(q + 4);
    __stcg(q, local[at]), __stwt(q + 1, local[3]), __stcs(q + 2, __isShared(*(void **)q));
    f[1] = atomicAdd(f + *q, 1.f) + atomicAdd(d + *q, 1.) + (float)atomicAdd(h + *q, h[0]).x;
    atomicAdd(f + 9, f[*q]), atomicAdd(d + 9, d[*q]);
    __threadfence_block(), *q = 1, __threadfence(), *q = 2, __threadfence_system();
    asm volatile("prefetch.global.L2 [%0]; prefetch.global.L1 [%0+128]; discard.global.L2 [%0], 128;" ::"l"(q));
}

__global__ void timers(long long *p, int n)
{
    unsigned sm, warp;
    long long now;
    asm volatile("mov.u32 %0, %%smid; mov.u32 %1, %%warpid;" : "=r"(sm), "=r"(warp));
    asm volatile("mov.u64 %0, %%globaltimer; pmevent 1;" : "=l"(now));
    p[0] = clock64() + now, p[1] = clock() + sm + warp, p[2] = clock();
    __nanosleep(100), __nanosleep(n), __nanosleep(p[threadIdx.x]);
    asm volatile("bar.sync 1, 64; bar.arrive 2, 64; bar.sync %0; bar.sync %0, %1; bar.sync 3, %1;" ::"r"(n),
                 "r"(sm));
    asm volatile("griddepcontrol.launch_dependents; griddepcontrol.wait;");
    if (p[3] == 1)
        __trap();
    if (p[4] == 1)
        __brkpt();
    if (p[5] == 1)
        printf("%d", n);
    ((void (*)(int))p[6])(n);
}

// A function that calls itself saves and restores its convergence barrier.
__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

__global__ void recursive(int *p) { p[threadIdx.x] = fibonacci(p[threadIdx.x]); }

__global__ void multicast(unsigned *p)
{
    unsigned *q = p + 4 * threadIdx.x, a, b, c, d;
    asm volatile("multimem.ld_reduce.global.add.v4.f32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "l"(q));
    asm volatile("multimem.ld_reduce.global.add.u32 %0, [%1]; min.f16x2 %0, %0, %2; min.f16x2 %0, %0, %3;"
                 : "=&r"(a) : "l"(q + a), "r"(b), "r"(c));
    *q = a + d;
}

__global__ void __cluster_dims__(2) clustered(int *p)
{
    __shared__ int cells[64];
    __shared__ uint64_t barrier;
    auto cluster = cooperative_groups::this_cluster();
    unsigned cell = __cvta_generic_to_shared(cells + 4 * threadIdx.x), mbar = __cvta_generic_to_shared(&barrier);
    asm volatile("mbarrier.init.shared.b64 [%0], 32; fence.proxy.async;" ::"r"(mbar));
    cluster.sync();
    *cluster.map_shared_rank(cells, 1) = *p;
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.u32 [%0], 1, [%1];"
                 "red.async.relaxed.cluster.shared::cluster.mbarrier::complete_tx::bytes.add.u32 [%0], 1, [%1];"
                 "cp.async.ca.shared.global [%0], [%2], 4; cp.async.commit_group; cp.async.wait_group 1;"
                 "cp.async.mbarrier.arrive.shared.b64 [%1];"
                 "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%2], 64, [%1];"
                 "cp.async.bulk.global.shared::cta.bulk_group [%2], [%0], 64;"
                 "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [%2], [%0], 64;"
                 "cp.async.bulk.prefetch.L2.global [%2], 64;"
                 "cp.async.bulk.prefetch.tensor.1d.L2.global [%2, {%0}];"
                 "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
                 "stmatrix.sync.aligned.m8n8.x1.shared.b16 [%0], {%1};"
                 "{ .reg .b64 state; .reg .pred done; mbarrier.arrive.shared.b64 state, [%1];"
                 "  again: mbarrier.test_wait.shared.b64 done, [%1], state; @!done bra again; }"
                 "mbarrier.inval.shared.b64 [%1];" ::"r"(cell), "r"(mbar), "l"(p));
}

// A bulk copy's size must be in a uniform register, so it is computed there.
__global__ void uniform(int *p, int a, int b)
{
    int low, mask, wide, own = blockIdx.x + a;
    asm("bfe.u32 %0, %1, 0, 14;" : "=r"(low) : "r"(own));
    asm("bmsk.clamp.b32 %0, %2, %3; szext.clamp.u32 %1, %2, %3;" : "=r"(mask), "=r"(wide) : "r"(own), "r"(b));
    for (int size : {low, mask, wide, own << 20 >> 20, (int)__brev(own)})
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(p), "r"(size));
}

__global__ void tensor_maps(void *p)
{
    __shared__ alignas(128) char map[128];
    unsigned cell = __cvta_generic_to_shared(map);
    asm volatile("tensormap.replace.tile.global_address.shared::cta.b1024.b64 [%0], %1;"
                 "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned"
                 "    [%1], [%0], 128;"
                 "fence.proxy.tensormap::generic.acquire.gpu [%1], 128;"
                 "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%1, {%0, %0}], [%0];"
                 "cp.reduce.async.bulk.tensor.1d.global.shared::cta.add.bulk_group [%1, {%0}], [%0];" ::"r"(cell),
                 "l"(p));
}

// Each number of coordinates, with and without a cache hint and multicast.
__global__ void tensor_copies(const void *map, int at, short offset, uint64_t hint)
{
    unsigned cell = blockIdx.x;
#define COPY(text) asm volatile(text ::"r"(cell), "l"(map), "r"(at), "h"(offset), "l"(hint));
#define HINTED(kind, operands) COPY(kind operands ";") COPY(kind ".L2::cache_hint" operands ", %4;")
#define ARRIVING ".mbarrier::complete_tx::bytes"
#define COPIES(size, box, load, store, offsets)                                                               \
    HINTED("cp.async.bulk.tensor." size ".shared::cluster.global" load ARRIVING,                              \
           " [%0], [%1, " box "], [%2]" offsets)                                                              \
    HINTED("cp.async.bulk.tensor." size ".shared::cluster.global" load ARRIVING ".multicast::cluster",        \
           " [%0], [%1, " box "], [%2]" offsets ", %3")                                                       \
    HINTED("cp.async.bulk.prefetch.tensor." size ".L2.global" load, " [%1, " box "]" offsets)                 \
    HINTED("cp.async.bulk.tensor." size ".global.shared::cta" store ".bulk_group", " [%1, " box "], [%0]")    \
    HINTED("cp.reduce.async.bulk.tensor." size ".global.shared::cta.max" store ".bulk_group", " [%1, " box "], [%0]")
    COPIES("1d", "{%2}", "", "", "")
    COPIES("2d", "{%2, %0}", "", "", "")
    COPIES("5d", "{%2, %0, %2, %0, %2}", "", "", "")
    COPIES("3d", "{%2, %0, %2}", ".im2col", ".im2col_no_offs", ", {%3}")
    COPIES("5d", "{%2, %0, %2, %0, %2}", ".im2col", ".im2col_no_offs", ", {%3, %3, %3}")
    HINTED("cp.async.bulk.shared::cluster.global" ARRIVING, " [%0], [%1], 64, [%2]")
    HINTED("cp.async.bulk.shared::cluster.global" ARRIVING ".multicast::cluster", " [%0], [%1], 64, [%2], %3")
    HINTED("cp.async.bulk.global.shared::cta.bulk_group", " [%1], [%0], 64")
    HINTED("cp.async.bulk.prefetch.L2.global", " [%1], 64")
    COPY("cp.reduce.async.bulk.global.shared::cta.bulk_group.L2::cache_hint.add.f32 [%1], [%0], 64, %4;")
    COPY("cp.async.bulk.shared::cluster.shared::cta" ARRIVING " [%0], [%2], 64, [%2];")
    COPY("cp.reduce.async.bulk.shared::cluster.shared::cta" ARRIVING ".add.u32 [%0], [%2], 64, [%2];")
}

__global__ void elections(unsigned *p, unsigned mask)
{
    unsigned *q = p + threadIdx.x, lane;
    for (unsigned members : {~0u, mask, *q}) {
        asm volatile("{ .reg .pred p; elect.sync %0|p, %1; @p st.u32 [%2], %0; }" : "=r"(lane) : "r"(members), "l"(q));
        q[32] += lane;
    }
}

// A whole warp takes the same case, so the branch's register is uniform.
__global__ void table_of_cases(float *p, int choice)
{
    asm volatile("{ cases: .branchtargets a, b, c; brx.idx.uni %1, cases;"
                 "a: st.u32 [%0], 1; b: st.u32 [%0+8], 2; c: st.u32 [%0+16], 3; }" ::"l"(p), "r"(choice));
}

__global__ void tensor(int *p)
{
    int a = p[threadIdx.x], b = p[threadIdx.x + 32], w = 0, x = 0, y = 0, z = 0;
#define MMA(text) asm volatile(text : "+r"(w), "+r"(x), "+r"(y), "+r"(z) : "r"(a), "r"(b), "l"(p))
#define D "{%0, %1, %2, %3}"
    MMA("mma.sync.aligned.m16n8k128.row.col.s32.b1.b1.s32.and.popc " D ", {%4, %5}, {%4}, " D ";");
    MMA("mma.sync.aligned.m16n8k4.row.col.f32.tf32.tf32.f32 " D ", {%4, %5}, {%4}, " D ";");
    MMA("mma.sp::ordered_metadata.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 " D ", {%4, %5}, {%4, %5}, " D
        ", %4, 0;");
    MMA("mma.sp::ordered_metadata.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 " D ", {%4, %5}, {%4, %5}, " D
        ", %4, 0;");
// A comes from shared memory or registers; D is added, dropped, or either; and a product ends its group or not.
#define PRODUCTS(kind, a, more)                                                                              \
    MMA("{ .reg .pred p; setp.ne.u64 p, %6, 0; wgmma.fence.sync.aligned;"                                    \
        "wgmma.mma_async" kind " " D ", " a ", 0" more "; wgmma.mma_async" kind " " D ", " a ", p" more ";"  \
        "wgmma.mma_async" kind " " D ", " a ", 1" more "; wgmma.mma_async" kind " " D ", " a ", 1" more ";"  \
        "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; wgmma.fence.sync.aligned;"        \
        "wgmma.mma_async" kind " " D ", " a ", p" more ";"                                                   \
        "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; }");                       \
    b += w
#define FROM_BOTH(kind, sparsity, more, transposed)        \
    PRODUCTS(kind, "%6, %6" sparsity, more transposed);    \
    PRODUCTS(kind, "{%4, %5, %4, %5}, %6" sparsity, more)
#define WGMMA(dense, sparse, types, more, transposed)                      \
    FROM_BOTH(".sync.aligned.m64n8" dense types, "", more, transposed);    \
    FROM_BOTH(".sp.sync.aligned.m64n8" sparse types, ", %4, 0", more, transposed)
    WGMMA("k16", "k32", ".f32.f16.f16", ", 1, 1, 1", ", 0");
    WGMMA("k8", "k16", ".f32.tf32.tf32", ", 1, -1", "");
    WGMMA("k32", "k64", ".f32.e4m3.e5m2", ", 1, 1", "");
    WGMMA("k32", "k64", ".s32.s8.u8", "", "");
    FROM_BOTH(".sync.aligned.m64n8k256.s32.b1.b1.and.popc", "", "", "");
    p[threadIdx.x] = w + x + y + z;
}

__global__ void textures(float4 *p, cudaTextureObject_t texture, cudaSurfaceObject_t surface)
{
    float4 at = p[threadIdx.x];
    p[0] = tex2D<float4>(texture, at.x, at.y);
    p[1] = tex1Dfetch<float4>(texture, threadIdx.x);
    p[2] = tex2Dgather<float4>(texture, at.x, at.y, 1);
    p[3] = tex3DLod<float4>(texture, at.x, at.y, at.z, at.w);
    p[4] = tex2DGrad<float4>(texture, at.x, at.y, {at.z, at.w}, {at.w, at.x});
    surf2Dwrite(surf1Dread<float4>(surface, threadIdx.x), surface, 16 * threadIdx.x, 1);
}
