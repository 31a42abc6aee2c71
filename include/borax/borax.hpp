/*
 * Borax for C++17 and later. Objects free themselves, failures are exceptions, and each bx_NAME that computes
 * is borax::NAME. It is all in these headers, on top of the C library. docs/cpp.md is the guide.
 *
 *     borax::Tensor x = borax::tensor<float>({1, 2, 3, 4}, {2, 2});
 *     std::cout << borax::sum(borax::relu(x * 2 - 3), borax::over({0}));
 */
#ifndef BORAX_BORAX_HPP
#define BORAX_BORAX_HPP

#include <borax/cpp/functions.hpp>
#include <borax/cpp/models.hpp>
#include <borax/cpp/operators.hpp>
#include <borax/cpp/transforms.hpp>

#endif
