// Every op has a row here, and the same one in fixtures/make_ops.py. op_table_test.cpp does the
// rest.

#include "ops/op_table.hpp"

#define CALL(...) [](const Inputs& x) { return __VA_ARGS__; }

namespace {

Tensor compound_assignment(const Inputs& x) {
  Tensor y = x[0];
  y += x[1];
  y *= x[1];
  y -= x[0];
  y /= x[1];
  return y;
}

}  // namespace

const std::vector<OpRow>& op_table() {
  // clang-format off
  static const std::vector<OpRow> rows = {
    {"add", CALL(x[0] + x[1])},
    {"add broadcast", CALL(x[0] + x[1])},
    {"add integers", CALL(x[0] + x[1])},
    {"add wraps uint8", CALL(x[0] + 200)},
    {"add rank 0", CALL(x[0] + x[1])},
    {"sub", CALL(x[0] - x[1])},
    {"sub broadcast", CALL(x[0] - x[1])},
    {"sub integers", CALL(x[0] - x[1])},
    {"mul", CALL(x[0] * x[1])},
    {"mul broadcast", CALL(x[0] * x[1])},
    {"mul integers", CALL(x[0] * x[1])},
    {"mul by mask", CALL(x[0] * x[1])},
    {"div", CALL(x[0] / x[1])},
    {"div broadcast", CALL(x[0] / x[1])},
    {"div integers", CALL(x[0] / x[1])},
    {"numbers", CALL(((2 - x[0]) * 3 / 4) + (1 / x[0]))},
    {"compound assignment", compound_assignment},
    {"minimum", CALL(minimum(x[0], x[1]))},
    {"minimum broadcast", CALL(minimum(x[0], x[1]))},
    {"minimum integers", CALL(minimum(x[0], x[1]))},
    {"maximum", CALL(maximum(x[0], x[1]))},
    {"maximum broadcast", CALL(maximum(x[0], x[1]))},
    {"maximum integers", CALL(maximum(x[0], x[1]))},
    {"maximum ties", CALL(maximum(x[0], x[1])), at_kink},
    {"maximum NaN", CALL(maximum(x[0], x[1])), at_kink},
    {"pow", CALL(pow(x[0], x[1]))},
    {"pow of number", CALL(pow(x[0], 3) + pow(x[0], 2) + pow(x[0], 0) + pow(2, x[0]))},
    {"pow at zero", CALL(pow(x[0], x[1])), at_kink},
    {"pow integers", CALL(pow(x[0], x[1]))},
    {"clamp", CALL(clamp(x[0], -0.5, 1))},
    {"clamp one side", CALL(clamp(x[0], {}, -1) + clamp(x[0], 0.5))},
    {"clamp integers", CALL(clamp(x[0], {}, 2) + clamp(x[0], -3))},
    {"where", CALL(where(x[0], x[1], x[2]))},
    {"where number", CALL(where(x[0], 2.5, x[1]))},
    {"neg", CALL(-x[0])},
    {"abs", CALL(abs(x[0]))},
    {"sign", CALL(sign(x[0]))},
    {"square", CALL(square(x[0]))},
    {"sqrt", CALL(sqrt(x[0]))},
    {"rsqrt", CALL(rsqrt(x[0]))},
    {"exp", CALL(exp(x[0]))},
    {"exp integers", CALL(exp(x[0]))},
    {"log", CALL(log(x[0]))},

    {"eq", CALL(x[0] == x[1])},
    {"ne", CALL(x[0] != x[1])},
    {"lt", CALL(x[0] < x[1])},
    {"le", CALL(x[0] <= x[1])},
    {"gt", CALL(x[0] > x[1])},
    {"ge", CALL(x[0] >= x[1])},
    {"logical_and", CALL(logical_and(x[0], x[1]))},
    {"logical_or", CALL(logical_or(x[0], x[1]))},
    {"logical_not", CALL(logical_not(x[0]))},
    {"isnan", CALL(isnan(x[0]))},
    {"isfinite", CALL(isfinite(x[0]))},

    {"relu", CALL(relu(x[0]))},
    {"sigmoid", CALL(sigmoid(x[0]))},
    {"tanh", CALL(tanh(x[0]))},
    {"softmax", CALL(softmax(x[0], 1))},
    {"softmax wide", CALL(softmax(x[0], -1))},
    {"log_softmax", CALL(log_softmax(x[0], 1))},
    {"log_softmax wide", CALL(log_softmax(x[0], -1))},

    {"sum", CALL(sum(x[0]))},
    {"sum dims", CALL(sum(x[0], {1, -1}, {.keepdim = true}))},
    {"sum first dim", CALL(sum(x[0], 0))},
    {"sum integers", CALL(sum(x[0], {1}))},
    {"mean", CALL(mean(x[0])), refuses_empty},
    {"mean dims", CALL(mean(x[0], {1, -1}, {.keepdim = true}))},
    {"var", CALL(var(x[0])), refuses_empty},
    {"var dims", CALL(var(x[0], {1, -1}, {.keepdim = true}))},
    {"var biased", CALL(var(x[0], 1, {.correction = 0}))},
    {"std", CALL(stddev(x[0])), refuses_empty},
    {"std dims", CALL(stddev(x[0], {1, -1}, {.keepdim = true}))},
    {"std constant", CALL(stddev(x[0])), refuses_empty | at_kink},
    {"amax", CALL(amax(x[0]))},
    {"amax dims", CALL(amax(x[0], {1, -1}, {.keepdim = true}))},
    {"amax ties", CALL(amax(x[0])), at_kink},
    {"amax NaN", CALL(amax(x[0])), at_kink},
    {"amin", CALL(amin(x[0]))},
    {"amin dims", CALL(amin(x[0], {1, -1}, {.keepdim = true}))},
    {"argmax", CALL(argmax(x[0]))},
    {"argmax dim", CALL(argmax(x[0], 1))},
    {"argmax NaN", CALL(argmax(x[0]))},
    {"argmin", CALL(argmin(x[0]))},
    {"argmin dim", CALL(argmin(x[0], 1))},
    {"any", CALL(any(x[0], 0))},
    {"all", CALL(all(x[0], 0))},

    {"reshape", CALL(x[0].reshape({-1, 2, 5}))},
    {"expand", CALL(x[0].expand({2, -1, 4}))},
    {"permute", CALL(x[0].permute({2, 0, 1}))},
    {"transpose", CALL(x[0].transpose(0, -1))},
    {"contiguous", CALL(x[0].transpose(0, 1).contiguous())},
    {"squeeze", CALL(x[0].squeeze(1).squeeze(0))},
    {"unsqueeze", CALL(x[0].unsqueeze(-1).unsqueeze(1))},
    {"flatten", CALL(x[0].flatten(1, 2))},
    {"slice", CALL(x[0].slice(1, 1, -1, 2))},
    {"select", CALL(x[0].select(1, -2))},
    {"to dtype", CALL(x[0].to(DType::int32))},
    {"cat", CALL(cat(x, 1))},
    {"cat promotes", CALL(cat(x))},
    {"stack", CALL(stack(x, -1))},
    {"flip", CALL(flip(x[0], {0, -1}))},
    {"pad", CALL(pad(x[0], {1, 2, 0, 1}, {.value = 0.5}))},
    {"pad crops", CALL(pad(x[0], {-1, 2, 1, -2}))},
    {"pad reflect", CALL(pad(x[0], {2, 1, 0, 2}, {.mode = PadMode::reflect}))},
    {"pad replicate", CALL(pad(x[0], {0, 7, 2, 1}, {.mode = PadMode::replicate}))},
    {"slice_scatter", CALL(slice_scatter(x[0], x[1], 1, 1, 6, 2))},
    {"one_hot", CALL(one_hot(x[0], 4))},

    {"matmul", CALL(matmul(x[0], x[1]))},
    {"matmul of no terms", CALL(matmul(x[0].transpose(0, 1), x[1]))},
    {"matmul broadcast", CALL(matmul(x[0], x[1]))},
    {"matmul stack by matrix", CALL(matmul(x[0], x[1]))},
    {"matmul vector left", CALL(matmul(x[0], x[1]))},
    {"matmul vector right", CALL(matmul(x[0], x[1]))},
    {"matmul dot", CALL(matmul(x[0], x[1]))},
    {"linear", CALL(linear(x[0], x[1], x[2]))},
    {"linear no bias", CALL(linear(x[0], x[1]))},

    {"conv2d", CALL(conv2d(x[0], x[1], x[2]))},
    {"conv2d winograd", CALL(conv2d(x[0], x[1], x[2], {.padding = 1}))},
    {"conv2d everything", CALL(conv2d(x[0], x[1], {.stride = {2, 1}, .padding = {1, 2}, .dilation = {1, 2}, .groups = 2}))},
    {"conv2d depthwise", CALL(conv2d(x[0], x[1], {.stride = 2, .padding = 2, .groups = 3}))},
    {"conv2d 1x1 one image", CALL(conv2d(x[0], x[1]))},
    {"conv_transpose2d", CALL(conv_transpose2d(x[0], x[1], x[2], {.stride = 2}))},
    {"conv_transpose2d everything", CALL(conv_transpose2d(x[0], x[1], x[2],
        {.stride = {3, 2}, .padding = {1, 2}, .output_padding = {2, 1}, .groups = 2, .dilation = {1, 2}}))},
    {"max_pool2d", CALL(max_pool2d(x[0], 2))},
    {"max_pool2d everything", CALL(max_pool2d(x[0], {3, 2}, {.stride = 2, .padding = 1, .dilation = {1, 2}, .ceil_mode = true}))},
    {"max_pool2d ties", CALL(max_pool2d(x[0], 2, {.stride = 1})), at_kink},
    {"batch_norm", CALL(batch_norm(x[0], {}, {}, x[1], x[2], {.training = true})), refuses_empty},
    {"batch_norm plain", CALL(batch_norm(x[0], {}, {}, {}, {}, {.training = true, .eps = 0.01})), refuses_empty},
    {"batch_norm running", CALL(batch_norm(x[0], x[1], x[2], x[3], x[4]))},

    {"cross_entropy", CALL(cross_entropy(x[0], x[1])), refuses_empty},
    {"cross_entropy one row", CALL(cross_entropy(x[0], x[1]))},
    {"cross_entropy ignoring", CALL(cross_entropy(x[0], x[1], {.ignore_index = -1})), refuses_empty},
    {"cross_entropy sum", CALL(cross_entropy(x[0], x[1], {.reduction = Reduction::sum}))},
    {"cross_entropy none", CALL(cross_entropy(x[0], x[1], {.ignore_index = 1, .reduction = Reduction::none}))},
    {"dice_loss", CALL(dice_loss(x[0], x[1])), refuses_empty},
    {"dice_loss ignoring", CALL(dice_loss(x[0], x[1], {.ignore_index = -1})), refuses_empty},
    {"dice_loss boolean", CALL(dice_loss(x[0], x[1], {.smooth = 0.5, .squared = true})), refuses_empty},
    {"dice_loss soft", CALL(dice_loss(x[0], x[1])), refuses_empty},
  };
  // clang-format on
  return rows;
}
