/* Borax: deep learning in C. Start with base.h and tensor.h, which state the conventions. */
#ifndef BORAX_BORAX_H
#define BORAX_BORAX_H

#include <borax/activation.h>
#include <borax/attention.h>
#include <borax/base.h>
#include <borax/compile.h>
#include <borax/conv.h>
#include <borax/ctc.h>
#include <borax/cuda.h>
#include <borax/custom.h>
#include <borax/data.h>
#include <borax/device.h>
#include <borax/dist.h>
#include <borax/dlpack.h>
#include <borax/einsum.h>
#include <borax/elementwise.h>
#include <borax/gradient.h>
#include <borax/hub.h>
#include <borax/image.h>
#include <borax/index.h>
#include <borax/init.h>
#include <borax/io.h>
#include <borax/layers.h>
#include <borax/loss.h>
#include <borax/matmul.h>
#include <borax/models.h>
#include <borax/module.h>
#include <borax/norm.h>
#include <borax/onnx.h>
#include <borax/optimizer.h>
#include <borax/pad.h>
#include <borax/pool.h>
#include <borax/predict.h>
#include <borax/profile.h>
#include <borax/random.h>
#include <borax/reduce.h>
#include <borax/resize.h>
#include <borax/schedule.h>
#include <borax/sequence.h>
#include <borax/shape.h>
#include <borax/sort.h>
#include <borax/tensor.h>
#include <borax/train.h>
#include <borax/transform.h>

#endif
