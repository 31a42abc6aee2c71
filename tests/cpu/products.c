/* Every candidate of every method against plain loops, and the choice among them. */
#include "backend/cpu/vector/primitives.h"
#include "cpu/cases.h"
#include "parts.h"

#include <math.h>

static void check_every_candidate(product_case product) {
    bxi_launch launch = launch_of(&product);
    double *expected = plain_result(&product), largest = 1;
    for (int64_t i = 0; i < bxi_array_numel(&product.out); i++) largest = fmax(largest, fabs(expected[i]));
    double rounding = fmax(1e-5 * largest, rounding_of(product.out.dtype));
    for (int number = THE_CHEAPEST; number < count_candidates(&launch); number++) {
        assert_ok(bxi_array_fill(&product.out, bxi_real_number(NAN)));
        if (run_candidate(&launch, number))
            expect_elements(&product.out, expected, candidate_rounds(&launch, number) ? rounding : 0);
    }
}

static void matmul_trial(void) {
    check_every_candidate(draw_matmul());
}

TEST(matmul_matches_plain_loops) {
    run_trials(matmul_trial, 80);
    require_candidate_ran(BXI_KERNEL_MATMUL, "blocks");
    require_candidate_ran(BXI_KERNEL_MATMUL, "direct");
    if (BORAX_HAVE_ONEDNN) require_candidate_ran(BXI_KERNEL_MATMUL, "onednn");
    if (BORAX_HAVE_ONEDNN) require_candidate_ran(BXI_KERNEL_MATMUL, "onednn in f32");
}

static void bf16_vector_trial(void) {
    int64_t many = draw(1, 70), k = draw(1, 150), m = draw(0, 1) ? many : 1, n = many / m;
    product_case matmul = {.kernel = BXI_KERNEL_MATMUL,
                           .in_count = (int)draw(2, 3),
                           .out = dense_array(BX_BF16, &BX_SHAPE(m, n))};
    for (int i = 0; i < 2; i++) {
        bxi_array values = random_array(BX_BF16, &BX_SHAPE(i ? n : m, k), -3, 3);
        matmul.in[i] = dense_array(BX_BF16, &values.shape);
        assert_ok(bxi_array_copy(&matmul.in[i], &values));
    }
    bxi_array_permute(&matmul.in[1], (const int[]){1, 0});
    matmul.in[2] = random_array(BX_BF16, &BX_SHAPE(n), -3, 3);
    check_every_candidate(matmul);
}

TEST(a_matrix_times_a_vector_in_bf16_matches_plain_loops) {
    run_trials(bf16_vector_trial, 20);
    require_candidate_ran(BXI_KERNEL_MATMUL, "bf16 dots");
}

static void check_conv(conv_shapes shapes, bx_dtype dtype) {
    for (bxi_kernel kernel = BXI_KERNEL_CONV; kernel <= BXI_KERNEL_CONV_WEIGHT_GRAD; kernel++)
        check_every_candidate(conv_case(shapes, kernel, dtype));
}

static void require_ran_with_gradients(const char *name) {
    for (bxi_kernel kernel = BXI_KERNEL_CONV; kernel <= BXI_KERNEL_CONV_WEIGHT_GRAD; kernel++)
        require_candidate_ran(kernel, name);
}

static void conv_trial(void) {
    conv_shapes shapes = draw_any_conv();
    check_conv(shapes, draw_float_dtype());
}

TEST(convolution_and_its_gradients_match_plain_loops) {
    run_trials(conv_trial, 60);
    require_ran_with_gradients("direct");
    require_ran_with_gradients("unfold");
    require_ran_with_gradients("by tap");
    if (BORAX_HAVE_ONEDNN) require_ran_with_gradients("onednn");
}

static void winograd_trial(void) {
    check_conv(draw_winograd_conv(), BX_F32);
}

TEST(winograd_matches_plain_loops_for_any_size_and_padding) {
    run_trials(winograd_trial, 12);
    require_ran_with_gradients("winograd 4x4");
    require_candidate_ran(BXI_KERNEL_CONV, "winograd 2x2");
    require_candidate_ran(BXI_KERNEL_CONV_DATA_GRAD, "winograd 2x2");
}

static void deep_trial(void) {
    check_conv(draw_deep_conv(), BX_F32);
}

TEST(deep_convolutions_add_up_their_slices) {
    run_trials(deep_trial, 4);
}

static void one_window_trial(void) {
    conv_shapes shapes = draw_one_window_conv();
    check_conv(shapes, draw_float_dtype());
}

TEST(a_convolution_of_one_window_matches_plain_loops) {
    run_trials(one_window_trial, 10);
    require_candidate_ran(BXI_KERNEL_CONV, "blocks");
}

static void depthwise_trial(void) {
    check_conv(draw_depthwise_conv(), BX_F32);
}

TEST(depthwise_convolution_matches_plain_loops) {
    run_trials(depthwise_trial, 16);
    require_ran_with_gradients("depthwise");
}

static void packed_weights_trial(void) {
    bxi_conv_attrs attrs = {.window = {.stride = {1, 1}, .dilation = {1, 1}}, .groups = 1};
    bxi_array in[] = {random_array(BX_F32, &(bx_shape){4, {1, 32, 8, 8}}, 1, 1),
                      dense_array(BX_F32, &(bx_shape){4, {32, 32, 3, 3}})};
    bxi_array y = dense_array(BX_F32, &(bx_shape){4, {1, 32, 6, 6}});
    in[1].storage->long_lived = true;
    size_t before = cpu_bytes_in_use();
    for (int weight = 1; weight < 3; weight++) {
        assert_ok(bxi_array_fill(&in[1], bxi_integer_number(weight)));
        bxi_storage_touch(in[1].storage);
        for (int use = 0; use < 3; use++) {
            assert_ok(launch_on_cpu(BXI_KERNEL_CONV, &attrs, in, 2, &y, 1));
            require(fabs(element_at(&y, 100) - 288 * weight) < 1e-2);
            require((cpu_bytes_in_use() > before) == (use > 0));
        }
    }
}

TEST(packed_weights_are_kept_from_their_second_use_until_they_change) {
    run_trials(packed_weights_trial, 2);
}

static void sparse_vector_trial(void) {
    int64_t columns = draw(0, 1) ? draw(512, 700) : draw(4097, 4200),
            depth = (1 << 21) / columns + draw(1, 40);
    bxi_array in[] = {dense_array(BX_F32, &(bx_shape){2, {1, depth}}),
                      bxi_array_dense(BX_F32, BX_CPU, &(bx_shape){2, {columns, depth}}, BX_LAYOUT_ROW_MAJOR),
                      random_array(BX_F32, &(bx_shape){1, {columns}}, -3, 3)};
    in[1].storage = dense_array(BX_F32, &in[1].shape).storage;
    bxi_array_permute(&in[1], (const int[]){1, 0});
    float *weights = bxi_array_data(&in[1]);
    for (int64_t i = 0; i < columns * depth; i++) weights[i] = (float)(i * 7919 % 1009 - 504) / 77;
    for (int64_t i = 0; i < depth; i++) set_element(&in[0], i, fmax(sin((double)(i * i)), 0));
    in[1].storage->long_lived = true;
    bxi_array y = dense_array(BX_F32, &(bx_shape){2, {1, columns}});
    int in_count = (int)draw(2, 3);
    assert_ok(launch_on_cpu(BXI_KERNEL_MATMUL, NULL, in, in_count, &y, 1));
    double *first = elements_of(&y);
    size_t before = cpu_bytes_in_use();
    for (int use = 0; use < 2; use++) {
        assert_ok(launch_on_cpu(BXI_KERNEL_MATMUL, NULL, in, in_count, &y, 1));
        expect_elements(&y, first, 0);
        require(cpu_bytes_in_use() >= before + in[1].storage->bytes);
    }
    require(element_at(&in[0], 0) == 0);
    weights[depth] = INFINITY;
    bxi_storage_touch(in[1].storage);
    for (int use = 0; use < 3; use++) {
        assert_ok(launch_on_cpu(BXI_KERNEL_MATMUL, NULL, in, in_count, &y, 1));
        require(isnan(element_at(&y, 1)) && element_at(&y, 2) == first[2]);
    }
}

TEST(skipping_the_zeros_of_a_vector_changes_no_bit) {
    run_trials(sparse_vector_trial, 2);
}

static const char *choice_for(int64_t images, int64_t channels, int64_t side) {
    bxi_array image = {.dtype = BX_F32, .shape = BX_SHAPE(images, channels, side, side)};
    product_case conv = {
        .kernel = BXI_KERNEL_CONV,
        .attrs = {.window = {.stride = {1, 1}, .dilation = {1, 1}, .pad_lo = {1, 1}, .pad_hi = {1, 1}},
                  .groups = 1},
        .in = {image, {.dtype = BX_F32, .shape = BX_SHAPE(channels, channels, 3, 3)}},
        .in_count = 2,
        .out = image};
    bxi_launch launch = launch_of(&conv);
    return name_of_candidate(&launch, THE_CHEAPEST);
}

TEST(small_narrow_convolutions_generate_no_code) {
    assert_string_equal(choice_for(1, 2, 40), "direct");
    assert_string_equal(choice_for(64, 2, 40), BORAX_HAVE_ONEDNN ? "onednn" : "direct");
}

TEST(winograd_is_chosen_where_it_pays_unless_switched_off) {
    assert_string_equal(choice_for(1, 64, 56), "winograd 4x4");
    assert_string_equal(choice_for(64, 512, 7), "winograd 4x4");
    /* Where the small tile takes over depends on the width of the vectors. */
    assert_string_equal(choice_for(1, 512, bxi_cpu_isa() == BXI_ISA_PORTABLE ? 6 : 10), "winograd 2x2");
    assert_string_equal(choice_for(1, 512, 3), "direct");
    bx_set_winograd(false);
    const char *without = choice_for(1, 64, 56);
    bx_set_winograd(true);
    assert_string_equal(without, "direct");
}

static void threads_trial(void) {
    conv_shapes conv = draw_square_conv((square_conv){
        .groups = 1, .channels = 40, .filters = 150, .size = 3, .stride = draw(1, 2), .longest = 24});
    bxi_array x = random_array(BX_F32, &conv.x, 0, 0), w = random_array(BX_F32, &conv.w, 0, 0),
              y = dense_array(BX_F32, &conv.y);
    for (int64_t i = 0; i < bxi_array_numel(&x); i++) set_element(&x, i, sin((double)i));
    for (int64_t i = 0; i < bxi_array_numel(&w); i++) set_element(&w, i, cos((double)i));
    w.storage->long_lived = true;
    bxi_array dx = dense_array(BX_F32, &conv.x);
    double *first_y = NULL, *first_dx = NULL;
    for (int threads = 1; threads < 8; threads += 2) {
        assert_ok(bx_set_threads(threads));
        assert_ok(launch_on_cpu(BXI_KERNEL_CONV, &conv.attrs, (bxi_array[]){x, w}, 2, &y, 1));
        assert_ok(launch_on_cpu(BXI_KERNEL_CONV_DATA_GRAD, &conv.attrs, (bxi_array[]){y, w}, 2, &dx, 1));
        expect_elements(&y, first_y ? first_y : (first_y = elements_of(&y)), 0);
        expect_elements(&dx, first_dx ? first_dx : (first_dx = elements_of(&dx)), 0);
    }
}

TEST(convolution_gives_the_same_bits_whatever_the_threads_and_the_cache) {
    run_trials(threads_trial, 3);
}
