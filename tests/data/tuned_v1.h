// Conv3D tilings from ascendjax. They come from a model, and no NPU has run them.
#pragma once
#include <cstdint>

namespace tilings_tuned_v1 {

// TConv3DApiTiling's fields, then the layer's. Each axis is cut into xDim chunks.
// If their product exceeds the cores, the blocks are dealt to the cores in turn.
struct Tiling {
    std::uint32_t groups;
    std::uint64_t singleCoreDo;
    std::uint32_t singleCoreCo;
    std::uint64_t singleCoreM;
    std::uint64_t orgDo;
    std::uint32_t orgCo;
    std::uint64_t orgHo;
    std::uint64_t orgWo;
    std::uint32_t orgCi;
    std::uint64_t orgDi;
    std::uint64_t orgHi;
    std::uint64_t orgWi;
    std::uint32_t kernelD;
    std::uint32_t kernelH;
    std::uint32_t kernelW;
    std::uint32_t strideD;
    std::uint32_t strideH;
    std::uint32_t strideW;
    std::uint32_t dilationD;
    std::uint32_t dilationH;
    std::uint32_t dilationW;
    std::uint32_t padHead;
    std::uint32_t padTail;
    std::uint32_t padUp;
    std::uint32_t padDown;
    std::uint32_t padLeft;
    std::uint32_t padRight;
    std::uint32_t mL0;
    std::uint32_t kL0;
    std::uint32_t nL0;
    std::uint32_t kAL1;
    std::uint32_t kBL1;
    std::uint32_t nBL1;
    std::uint32_t mAL1;
    std::uint8_t al1FullLoad;
    std::uint8_t bl1FullLoad;
    std::uint8_t iterateMNOrder;
    std::uint8_t biasFullLoadFlag;
    std::uint32_t pBufferFlag;
    std::uint64_t batch;
    std::uint64_t hasBias;
    std::uint64_t hf32Enable;
    std::uint64_t elementBytes;
    std::uint64_t blocks;
    std::uint64_t batchDim;
    std::uint64_t groupDim;
    std::uint64_t doDim;
    std::uint64_t nDim;
    std::uint64_t mDim;
};

// layer on Ascend910B3, batch 1, float16, no bias.
constexpr Tiling k_layer = {
    /*groups*/1u, /*singleCoreDo*/2u, /*singleCoreCo*/64u, /*singleCoreM*/157u, /*orgDo*/8u,
    /*orgCo*/64u, /*orgHo*/28u, /*orgWo*/28u, /*orgCi*/64u, /*orgDi*/8u, /*orgHi*/28u, /*orgWi*/28u,
    /*kernelD*/3u, /*kernelH*/3u, /*kernelW*/3u, /*strideD*/1u, /*strideH*/1u, /*strideW*/1u,
    /*dilationD*/1u, /*dilationH*/1u, /*dilationW*/1u, /*padHead*/1u, /*padTail*/1u, /*padUp*/1u,
    /*padDown*/1u, /*padLeft*/1u, /*padRight*/1u, /*mL0*/160u, /*kL0*/96u, /*nL0*/64u, /*kAL1*/288u,
    /*kBL1*/288u, /*nBL1*/64u, /*mAL1*/160u, /*al1FullLoad*/0u, /*bl1FullLoad*/0u,
    /*iterateMNOrder*/0u, /*biasFullLoadFlag*/0u, /*pBufferFlag*/27u, /*batch*/1u, /*hasBias*/0u,
    /*hf32Enable*/0u, /*elementBytes*/2u, /*blocks*/20u, /*batchDim*/1u, /*groupDim*/1u,
    /*doDim*/4u, /*nDim*/1u, /*mDim*/5u,
};

}  // namespace
