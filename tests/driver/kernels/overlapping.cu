// Kernels whose blocks or grids run side by side: clusters, and programmatic dependents. See build.sh.
#include <cooperative_groups.h>

// Each block reads the number of the next block of its cluster from that block's shared memory.
__device__ __forceinline__ void read_neighbour(unsigned *out)
{
    __shared__ unsigned number;
    auto cluster = cooperative_groups::this_cluster();
    unsigned block = cooperative_groups::this_grid().block_rank();

    number = block;
    cluster.sync();
    out[2 * block] = *cluster.map_shared_rank(&number, (cluster.block_rank() + 1) % cluster.num_blocks());
    out[2 * block + 1] = cooperative_groups::grid_group::cluster_rank();
    cluster.sync();
}

extern "C" __global__ void any_cluster(unsigned *out) { read_neighbour(out); }
extern "C" __global__ void __cluster_dims__(2, 1, 1) in_pairs(unsigned *out) { read_neighbour(out); }
extern "C" __global__ void __cluster_dims__() needs_cluster(unsigned *out) { *out = 1; }
extern "C" __global__ void __launch_bounds__(32, 1, 2) at_most_pairs(unsigned *out) { *out = 1; }

// Like `fold` in plain.cu, for one thread. It lets the next kernel start at once, and notes what the cell
// held before it waited for the last kernel: an old value shows that the two overlapped.
extern "C" __global__ void fold_early(volatile unsigned *cell, unsigned value, unsigned unused, unsigned *seen)
{
    cudaTriggerProgrammaticLaunchCompletion();
    *seen = *cell;
    cudaGridDependencySynchronize();
    unsigned before = *cell;
    __nanosleep(20000);
    *cell = before * 31 + value + 1;
}
