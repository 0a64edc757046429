// Mistakes in calls of ops, and what each is told.

#include <cmath>

#include "support.hpp"

TEST_SUITE_BEGIN("ops");

TEST_CASE("an error carries its op and the caller's line, through an operator too") {
  const Tensor a = ones({2});
  const Tensor b = ones({}, {.device = Device::sim()});
  int line = 0;
  try {
    line = __LINE__ + 1;
    const Tensor c = 2 * a + b;
    FAIL("a rank-0 tensor was let across devices: ", c);
  } catch (const DeviceError& error) {
    CHECK(error.op() == "add");
    CHECK(error.where().line() == line);
    CHECK(std::string(error.where().file_name()) == __FILE__);
  }
  REFUSES(DeviceError, "sim:0 but b is on sim:1", b + b.to(Device::sim(1)));
}

TEST_CASE("an error in a backward rule gives the forward call's line") {
  Tape tape;
  const Tensor x = tape.watch(ones({1})).expand({std::int64_t{1} << 50});
  const int line = __LINE__ + 1;
  const Tensor y = x.slice(0, 0, 1);
  const std::string text =
      REFUSES(MemoryError, "slice (backward): the host has no room for 4.0 PiB", tape.backward(y));
  CHECK(has(text, fmt::format("refusals_test.cpp:{}\n", line)));
}

TEST_CASE("elementwise mistakes") {
  REFUSES(ShapeError, "shapes [2, 3] and [2] do not broadcast", ones({2, 3}) + ones({2}));
  REFUSES(ShapeError, "would grow every operand, to [3, 3]", ones({3, 1}) - ones({3}));
  CHECK((ones({3, 1}) - ones({1, 3})).shape() == Shape(3, 3));
  CHECK((ones({1, 1}) - ones({3})).shape() == Shape(1, 3));
  REFUSES(DTypeError, "boolean tensors are not numbers", -(ones({2}) > 0));
  REFUSES(DTypeError, "condition is float32", where(ones({2}), 1, 0));
  REFUSES(ValueError, "range is empty", clamp(ones({2}), 1, 0));
  REFUSES(ValueError, "negative power", pow(arange(3), -1));
  REFUSES(ValueError, "at least one tensor", minimum(1, 2));
}

TEST_CASE("shape mistakes") {
  const Tensor x = ones({2, 3});
  REFUSES(ShapeError, "6 elements do not fit shape [4, -1]", x.reshape({4, -1}));
  REFUSES(ShapeError, "may have one -1", x.reshape({-1, -1}));
  REFUSES(ShapeError, "could be any size", ones({0, 3}).reshape({0, -1}));
  REFUSES(ShapeError, "does not expand", x.expand({4, 3}));
  REFUSES(ShapeError, "name dim 0 twice", x.permute({0, -2}));
  REFUSES(ShapeError, "dim 2 is out of range (-2 to 1)", sum(x, 2));
  REFUSES(ShapeError, "comes after", x.flatten(1, 0));
  REFUSES(ValueError, "index 3 is out of range", x.select(1, 3));
  REFUSES(ValueError, "use flip", x.slice(0, 0, 2, -1));
  REFUSES(ValueError, "at least one tensor", cat({}));
  REFUSES(ShapeError, "stack: tensors[0] and tensors[1] differ in rank", stack({x, ones({6})}));
  REFUSES(ShapeError, "dim 2 (5 and 4), dim 3 (5 and 4)",
          cat({ones({1, 1, 5, 5}), ones({1, 1, 4, 4})}, 1));
  REFUSES(ShapeError, "(before, after) pairs", pad(x, {1}));
  REFUSES(ShapeError, "too small to reflect", pad(x, {3, 0}, {.mode = PadMode::reflect}));
  REFUSES(ShapeError, "crops more than", pad(x, {-2, -2}));
  REFUSES(ShapeError, "but the slice is [1, 3]", slice_scatter(x, x, 0, 1));
  REFUSES(ShapeError, "perhaps b needs .transpose", matmul(x, x));
  REFUSES(ShapeError, "input has 3 features but weight expects 4", linear(x, ones({5, 4})));
  REFUSES(DTypeError, "a is float32 but b is float64", matmul(x, ones({3, 2}, f64)));
  REFUSES(DTypeError, "must be floating-point", mean(arange(3)));
  REFUSES(ValueError, "stddev: correction is 1", stddev(ones({1})));
  std::vector<Tensor> many(20, x);
  many[17] = x.to(Device::sim());
  REFUSES(DeviceError, "tensors[17] is on sim:0", cat(many));
}

TEST_CASE("image mistakes") {
  const Tensor x = ones({1, 3, 8, 8});
  const Tensor w = ones({4, 3, 3, 3});
  REFUSES(ShapeError, ".permute({0, 3, 1, 2})", conv2d(ones({1, 8, 8, 3}), w));
  REFUSES(ShapeError, "input has rank 2", conv2d(ones({8, 8}), w));
  REFUSES(ShapeError, "bias is [3], but must be [4]", conv2d(x, w, ones({3})));
  REFUSES(ShapeError, "the kernel spans 9x9", conv2d(x, w, {.dilation = 4}));
  REFUSES(ShapeError, "does not split into 3 groups", conv2d(x, w, {.groups = 3}));
  REFUSES(ValueError, "stride is 0", conv2d(x, w, {.stride = 0}));
  REFUSES(ValueError, "one number or {height, width}", conv2d(x, w, {.padding = {1, 1, 1}}));
  REFUSES(DTypeError, "input is uint8", conv2d(x.to(DType::uint8), w));
  REFUSES(ValueError, "output_padding is 1",
          conv_transpose2d(x, w.transpose(0, 1), {.output_padding = 1}));
  REFUSES(ShapeError, "leaves no output", conv_transpose2d(x, w.transpose(0, 1), {.padding = 5}));
  REFUSES(ValueError, "more than half", max_pool2d(x, 2, {.padding = 2}));
  REFUSES(ShapeError, "only 8x8", max_pool2d(x, 9));
  REFUSES(ValueError, "both needed", batch_norm(x, {}, {}));
  REFUSES(ValueError, "a plain Tensor cannot be updated",
          batch_norm(x, zeros({3}), ones({3}), {}, {}, {.training = true}));
}

TEST_CASE("label and loss mistakes") {
  for (const Device device : devices()) {
    const auto labels = [&](const Integers& values) { return tensor(values).to(device); };
    const Tensor logits = zeros({2, 20}, {.device = device});
    REFUSES(ValueError, "target[1] is -100", cross_entropy(logits, labels({0, -100})));
    REFUSES(ValueError, "label 20 needs 21 classes", cross_entropy(logits, labels({20, 0})));
    REFUSES(ValueError, "labels[0] is -1", one_hot(labels({-1}), 3));
    REFUSES(DTypeError, "labels must be integers",
            cross_entropy(logits, zeros({2}, {.device = device})));
    REFUSES(ShapeError, ".squeeze(1)", cross_entropy(logits, labels({0, 1}).unsqueeze(1)));
    REFUSES(ShapeError, "classes are dim 1",
            cross_entropy(logits.unsqueeze(0), labels({0, 1}).unsqueeze(0)));
    REFUSES(ShapeError, "binary loss", cross_entropy(logits.slice(1, 0, 1), labels({0, 0})));
    REFUSES(
        ShapeError, "colour mask",
        cross_entropy(zeros({1, 3, 2, 2}, {.device = device}), labels({0}).expand({1, 2, 2, 3})));
    REFUSES(ValueError, "input[0, 0] is 2, but must be a probability",
            dice_loss(logits + 2, labels({0, 1})));
    REFUSES(ValueError, "input[0, 0] is NaN", dice_loss(logits / 0, labels({0, 1})));
    REFUSES(ValueError, "target[0, 0] is 255", dice_loss(logits, logits + 255));

    REFUSES(ValueError, "target[0, 0] is 255", binary_cross_entropy(logits, logits + 255));
    REFUSES(ValueError, "target[0, 0] is -1", binary_cross_entropy_with_logits(logits, logits - 1));
    REFUSES(ShapeError, "never broadcasts", binary_cross_entropy(logits, logits.select(0, 0)));

    Tape tape;
    const int line = __LINE__ + 1;
    const Tensor probabilities = softmax(tape.watch(logits), 1);
    REFUSES(ValueError, fmt::format("softmax at refusals_test.cpp:{}", line),
            cross_entropy(probabilities, labels({0, 1})));
  }
}

TEST_CASE("with every label ignored, the loss and its gradient are 0") {
  Tape tape;
  const Tensor logits = tape.watch(pattern({2, 3}));
  const Tensor loss = cross_entropy(logits, full({2}, 255), {.ignore_index = 255});
  CHECK(loss.item<double>() == 0);
  CHECK(reals(tape.grad(loss, logits)) == Reals(6, 0));
  CHECK(reals(tape.backward(loss)[logits]) == Reals(6, 0));
}

TEST_CASE("mistakes in taking apart, sorting and indexing") {
  const Tensor x = ones({2, 3});
  const Tensor index = zeros({2}, {.dtype = DType::int64});
  REFUSES(ShapeError, "the sizes add up to less than 3", split(x, {1, 1}, 1));
  REFUSES(ShapeError, "the sizes add up to more than 3", split(x, {3, INT64_MAX}, 1));
  REFUSES(ValueError, "split_size is 0", split(x, 0));
  REFUSES(ValueError, "chunks is 0", chunk(x, 0));
  REFUSES(ShapeError, "unbind: dim 2 is out of range", unbind(x, 2));
  REFUSES(ShapeError, "a count for each of input's 2 dims", repeat(x, 2));
  REFUSES(ValueError, "may not be negative", repeat(x, {1, -1}));
  REFUSES(ShapeError, "one amount for each", roll(x, {1, 1}, 0));
  REFUSES(ShapeError, "tril: input has rank 1", tril(index));
  REFUSES(ShapeError, "name dim 1 twice", diagonal(x, 0, 1, -1));
  REFUSES(ValueError, "k is 4, but dim 1 has size 3", topk(x, 4));
  REFUSES(ShapeError, "index has rank 2, but must be a vector",
          index_select(x, 0, index.unsqueeze(0)));
  REFUSES(DTypeError, "use masked_select or nonzero", index_select(x, 0, index == 0));
  REFUSES(ShapeError, "source is [2, 3], but must be [2, 2]", index_add(x, 1, index, x));
  REFUSES(DTypeError, "input is float32 but src is float64",
          scatter(x, 0, index.unsqueeze(0), ones({1, 2}, f64)));
  REFUSES(ShapeError, "index is larger than src in dim 1",
          scatter_add(x, 0, index.unsqueeze(0), ones({1, 1})));
  REFUSES(DTypeError, "the indices come first", embedding(x, index));
  REFUSES(DTypeError, "mask is float32, but must be boolean", masked_select(x, x));
  REFUSES(ShapeError, "masked_select: shapes [2] and [2, 3] do not broadcast",
          masked_select(x, index == 0));
  REFUSES(ValueError, "which int64 cannot hold", masked_fill(index, index == 0, -INFINITY));
  REFUSES(DTypeError, "this operator is for booleans, not int64", index & index);
  REFUSES(ValueError, "uint8 cannot hold", randperm(300, {.dtype = DType::uint8}));
  REFUSES(ValueError, "steps is -1", linspace(0, 1, -1));
  REFUSES(ValueError, "p is 1.5, but must be from 0 to 1", dropout(x, {.p = 1.5}));
}

TEST_CASE("mistakes in einsum and attention") {
  const Tensor x = ones({2, 3});
  REFUSES(ValueError, "names 2 operands, but 1", einsum("ij,jk", {x}));
  REFUSES(ShapeError, "operands[0] has rank 2, which \"ijk\" does not fit", einsum("ijk", {x}));
  REFUSES(ShapeError, "j has size 3 in one operand and 2 in another", einsum("ij,jk", {x, x}));
  REFUSES(ShapeError, "i is repeated in operands[0]", einsum("ii", {x}));
  REFUSES(ValueError, "k is in the output, but in no operand", einsum("ij->k", {x}));
  REFUSES(ValueError, "in the output twice", einsum("ij->ii", {x}));
  REFUSES(ValueError, "must be letters", einsum("i..->i", {x}));
  REFUSES(DTypeError, "operands[0] is float32 but operands[1] is float64",
          einsum("ij,ij", {x, ones({2, 3}, f64)}));
  REFUSES(ShapeError, "query has 3 features but key has 2",
          scaled_dot_product_attention(x, ones({2, 2}), x));
  REFUSES(ShapeError, "key has 2 positions but value has 3",
          scaled_dot_product_attention(x, x, ones({3, 3})));
  REFUSES(ShapeError, "does not broadcast to the scores [2, 2]",
          scaled_dot_product_attention(x, x, x, x > 0));
  REFUSES(DTypeError, "pass attn_mask != 0",
          scaled_dot_product_attention(x, x, x, eye(2, {.dtype = DType::int64})));
  REFUSES(ShapeError, "enable_gqa",
          scaled_dot_product_attention(ones({4, 2, 3}), ones({2, 2, 3}), ones({2, 2, 3})));
}

TEST_CASE("mistakes in windows of one and three dims, resizing and norms") {
  const Tensor volume = ones({1, 2, 4, 4, 3});
  REFUSES(ShapeError, "conv3d: weight has rank 4", conv3d(volume, ones({1, 2, 1, 1})));
  REFUSES(ShapeError, "for [N, D, H, W, C], use .permute({0, 4, 1, 2, 3})",
          conv3d(volume, ones({1, 3, 1, 1, 1})));
  REFUSES(ShapeError, "must be [N, C, L] or [C, L]", max_pool1d(volume, 2));
  REFUSES(ValueError, "one number or {depth, height, width}", avg_pool3d(volume, {2, 2}));
  REFUSES(ShapeError, "the kernel spans 4x4x4, but the padded input is only 4x4x3",
          max_pool3d(volume, 4));
  REFUSES(ValueError, "output_size is 0", adaptive_avg_pool3d(volume, 0));
  REFUSES(ValueError, "either size or scale_factor", interpolate(volume, {}));
  REFUSES(ValueError, "turns size 4 into 0", interpolate(volume, {.scale_factor = 0.1}));
  REFUSES(ShapeError, "add them with unsqueeze", interpolate(ones({3, 4, 4}), {.size = {8, 8}}));
  REFUSES(ValueError, "only for the linear modes",
          interpolate(volume, {.size = 2, .align_corners = true}));
  REFUSES(ShapeError, "must be the last sizes of input", layer_norm(volume, 4));
  REFUSES(ShapeError, "weight is [4], but normalized_shape is [3]", rms_norm(volume, 3, ones({4})));
  REFUSES(ShapeError, "2 channels do not split into 3 groups", group_norm(volume, 3));
  REFUSES(ValueError, "needs at least 2 values", instance_norm(ones({4, 2, 1})));
  REFUSES(ValueError, "a plain Tensor cannot be updated",
          instance_norm(volume, ones({2}), ones({2})));
}

TEST_SUITE_END();
