// The epilogue of every convolution kernel: bias, residual, activation and store, for vectors of 1 to 16 channels.
//
// Expects, from `kernel_params`:
//     epilogue1 to epilogue16           the activation or fused epilogue, as functions of (x, slope, shift, z)
//     CHANNEL_OPERANDS, OPERAND_PITCH   how many per-channel operands lie at `args.slopes`, and how far apart
//     OPERAND_LANES                     the widest aligned load of those and of the bias; 0 if any address will do
//     HAS_RESIDUAL, RESIDUAL_IS_LATE    whether there is a residual, and whether the fused epilogue reads it as z
//     RESIDUAL_IS_SCALED                whether it is multiplied by the second per-channel operand as it is added
//     Y_LANES, Z_LANES                  the widest access to the output and to the residual

#pragma once
#include "params.cl"

// Loads N neighbouring values of the bias, or of another per-channel operand.
inline acc1 load_operand1(const global acc_t *p) { return *p; }
#define DEFINE_LOAD_OPERAND(N, HALF)                                                                                           \
    inline acc##N load_operand##N(const global acc_t *p) {                                                                     \
        if (OPERAND_LANES == 0) return vload##N(0, p);                                                                         \
        return OPERAND_LANES >= N ? *(const global acc##N *)p : (acc##N)(load_operand##HALF(p), load_operand##HALF(p + HALF)); \
    }
DEFINE_LOAD_OPERAND(2, 1)
DEFINE_LOAD_OPERAND(4, 2)
DEFINE_LOAD_OPERAND(8, 4)
DEFINE_LOAD_OPERAND(16, 8)

// `emit` takes accumulators that already hold their bias. It adds the residual, activates them, and stores the first
// `count`. `emit_summed` is for accumulators that hold the residual too. On a GPU, a vector must start at a multiple of
// its width within its convolution group.
#define DEFINE_EPILOGUE(N)                                                                                    \
    inline acc##N bias##N(const ConvArgs args, int channel) { return load_operand##N(args.bias + channel); }  \
    inline acc##N residual##N(const ConvArgs args, Place at, int channel, int count) {                        \
        if (RESIDUAL_IS_LATE) return -REAL(0.0);  /* adding -0 compiles to nothing */                         \
        const acc##N z = get_some##N(at.z + channel * args.z_c, args.z_c, Z_LANES, count);                    \
        return RESIDUAL_IS_SCALED ? z * load_operand##N(args.slopes + OPERAND_PITCH + channel) : z;           \
    }                                                                                                         \
    inline acc##N activated##N(const ConvArgs args, Place at, int channel, acc##N acc, int count) {           \
        return epilogue##N(acc, CHANNEL_OPERANDS > 0 ? load_operand##N(args.slopes + channel) : (acc##N)0,    \
            CHANNEL_OPERANDS > 1 ? load_operand##N(args.slopes + OPERAND_PITCH + channel) : (acc##N)0,        \
            RESIDUAL_IS_LATE ? get_some##N(at.z + channel * args.z_c, args.z_c, Z_LANES, count) : (acc##N)0); \
    }                                                                                                         \
    inline void emit_summed##N(const ConvArgs args, Place at, int channel, acc##N acc, int count) {           \
        acc = activated##N(args, at, channel, acc, count);                                                    \
        put_some##N(acc, at.y + channel * args.y_c, args.y_c, Y_LANES, count);                                \
    }                                                                                                         \
    inline void emit##N(const ConvArgs args, Place at, int channel, acc##N acc, int count) {                  \
        if (HAS_RESIDUAL) acc += residual##N(args, at, channel, count);                                       \
        emit_summed##N(args, at, channel, acc, count);                                                        \
    }
DEFINE_EPILOGUE(1)
DEFINE_EPILOGUE(2)
DEFINE_EPILOGUE(4)
DEFINE_EPILOGUE(8)
DEFINE_EPILOGUE(16)
