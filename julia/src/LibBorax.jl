# Generated from include/borax by `python3 -m scripts.bindings`. Do not edit.

"The C API as it is. Other threads may collect garbage while a call runs."
module LibBorax

libborax::String = ""

"A struct that starts with its own size."
abstract type Sized end

"Whether the caller must release the function's result."
gives_ownership(@nospecialize(f)) = f in OWNERS

const BX_VERSION_MAJOR = 1
const BX_VERSION_MINOR = 0
const BX_VERSION_PATCH = 0
const BX_MAX_RANK = 8
const BX_MAX_SPATIAL_RANK = 3
const BX_UNMAPPED = -2147483648
const BX_MAX_FIELDS = 8
const BX_UNLABELED = -1
const BX_NO_WORKERS = -1
const BX_MAX_RULE_STATES = 4
const BX_DLPACK_READ_ONLY = 1
const BX_DLPACK_IS_COPIED = 2
const BX_DLPACK_CPU = 1
const BX_DLPACK_CUDA = 2
const BX_DLPACK_CUDA_HOST = 3
const BX_DLPACK_CUDA_MANAGED = 13
const BX_DLPACK_INT = 0
const BX_DLPACK_UINT = 1
const BX_DLPACK_FLOAT = 2
const BX_DLPACK_BFLOAT = 4
const BX_DLPACK_COMPLEX = 5
const BX_DLPACK_BOOL = 6
const BX_DLPACK_E4M3 = 10
const BX_MAX_PATH = 4096
const BX_IMAGENET_CLASSES = 1000
const BX_END = 9223372036854775807
const BX_MAX_METRICS = 12

@enum bx_status::Cint BX_OK=0 BX_ERROR_ARGUMENT=1 BX_ERROR_SHAPE=2 BX_ERROR_DTYPE=3 BX_ERROR_DEVICE=4 BX_ERROR_INDEX=5 BX_ERROR_MEMORY=6 BX_ERROR_FILE=7 BX_ERROR_FORMAT=8 BX_ERROR_NETWORK=9 BX_ERROR_UNSUPPORTED=10 BX_ERROR_TRANSFORM=11 BX_ERROR_BACKEND=12 BX_ERROR_CANCELED=13 BX_ERROR_NUMERIC=14
const bx_log_level = Cint
const BX_LOG_DEBUG = bx_log_level(0)
const BX_LOG_INFO = bx_log_level(1)
const BX_LOG_WARNING = bx_log_level(2)
const bx_device_kind = Cint
const BX_DEVICE_CPU = bx_device_kind(0)
const BX_DEVICE_CUDA = bx_device_kind(1)
const bx_precision = Cint
const BX_PRECISION_FULL = bx_precision(0)
const BX_PRECISION_TF32 = bx_precision(1)
const BX_PRECISION_BF16 = bx_precision(2)
const BX_PRECISION_F16 = bx_precision(3)
const bx_dtype = Cint
const BX_DTYPE_DEFAULT = bx_dtype(0)
const BX_F64 = bx_dtype(1)
const BX_F32 = bx_dtype(2)
const BX_F16 = bx_dtype(3)
const BX_BF16 = bx_dtype(4)
const BX_I64 = bx_dtype(5)
const BX_I32 = bx_dtype(6)
const BX_I8 = bx_dtype(7)
const BX_U8 = bx_dtype(8)
const BX_BOOL = bx_dtype(9)
const BX_CF32 = bx_dtype(10)
const BX_CF64 = bx_dtype(11)
const BX_E4M3 = bx_dtype(12)
const bx_layout = Cint
const BX_LAYOUT_ROW_MAJOR = bx_layout(0)
const BX_LAYOUT_CHANNELS_LAST = bx_layout(1)
const bx_same = Cint
const BX_SAME_OFF = bx_same(0)
const BX_SAME_UPPER = bx_same(1)
const BX_SAME_LOWER = bx_same(2)
const BX_SAME_FLUX = bx_same(3)
const bx_pad_mode = Cint
const BX_PAD_CONSTANT = bx_pad_mode(0)
const BX_PAD_EDGE = bx_pad_mode(1)
const BX_PAD_REFLECT = bx_pad_mode(2)
const BX_PAD_SYMMETRIC = bx_pad_mode(3)
const BX_PAD_CIRCULAR = bx_pad_mode(4)
const bx_window_kind = Cint
const BX_WINDOW_HANN = bx_window_kind(0)
const BX_WINDOW_HAMMING = bx_window_kind(1)
const BX_WINDOW_BLACKMAN = bx_window_kind(2)
const bx_csv_header = Cint
const BX_CSV_HEADER_AUTO = bx_csv_header(0)
const BX_CSV_HEADER_PRESENT = bx_csv_header(1)
const BX_CSV_HEADER_ABSENT = bx_csv_header(2)
const bx_image_pixels = Cint
const BX_PIXELS_RGB = bx_image_pixels(0)
const BX_PIXELS_DEEP = bx_image_pixels(1)
const BX_PIXELS_INDICES = bx_image_pixels(2)
const bx_image_format = Cint
const BX_IMAGE_DEFAULT = bx_image_format(0)
const BX_IMAGE_PNG = bx_image_format(1)
const BX_IMAGE_JPEG = bx_image_format(2)
const bx_image_filter = Cint
const BX_FILTER_BICUBIC = bx_image_filter(0)
const BX_FILTER_BILINEAR = bx_image_filter(1)
const BX_FILTER_NEAREST = bx_image_filter(2)
const BX_FILTER_LANCZOS = bx_image_filter(3)
const bx_crop_mode = Cint
const BX_CROP_CENTER = bx_crop_mode(0)
const BX_CROP_SQUASH = bx_crop_mode(1)
const BX_CROP_BORDER = bx_crop_mode(2)
const BX_CROP_CENTER_FLOOR = bx_crop_mode(3)
const bx_pixel_format = Cint
const BX_PIXEL_RGB = bx_pixel_format(0)
const BX_PIXEL_BGR = bx_pixel_format(1)
const BX_PIXEL_RGBA = bx_pixel_format(2)
const BX_PIXEL_BGRA = bx_pixel_format(3)
const BX_PIXEL_GRAY = bx_pixel_format(4)
const bx_targets = Cint
const BX_TARGETS_UNKNOWN = bx_targets(0)
const BX_TARGETS_CLASS = bx_targets(1)
const BX_TARGETS_LABELS = bx_targets(2)
const BX_TARGETS_VALUES = bx_targets(3)
const BX_TARGETS_MASK = bx_targets(4)
const BX_TARGETS_BOXES = bx_targets(5)
const bx_data_layout = Cint
const BX_DATA_CLASSES = bx_data_layout(0)
const BX_DATA_SPLIT = bx_data_layout(1)
const BX_DATA_IDX = bx_data_layout(2)
const BX_DATA_TABLE = bx_data_layout(3)
const BX_DATA_MASKS = bx_data_layout(4)
const BX_DATA_BOXES = bx_data_layout(5)
const bx_decoding = Cint
const BX_DECODING_EXACT = bx_decoding(0)
const BX_DECODING_FASTEST = bx_decoding(1)
const bx_init_rule = Cint
const BX_INIT_DEFAULT = bx_init_rule(0)
const BX_INIT_CONSTANT = bx_init_rule(1)
const BX_INIT_UNIFORM = bx_init_rule(2)
const BX_INIT_NORMAL = bx_init_rule(3)
const BX_INIT_TRUNCATED_NORMAL = bx_init_rule(4)
const BX_INIT_GLOROT_UNIFORM = bx_init_rule(5)
const BX_INIT_GLOROT_NORMAL = bx_init_rule(6)
const BX_INIT_KAIMING_UNIFORM = bx_init_rule(7)
const BX_INIT_KAIMING_NORMAL = bx_init_rule(8)
const BX_INIT_LECUN_NORMAL = bx_init_rule(9)
const BX_INIT_ORTHOGONAL = bx_init_rule(10)
const BX_INIT_SPARSE = bx_init_rule(11)
const BX_INIT_IDENTITY = bx_init_rule(12)
const BX_INIT_FUNCTION = bx_init_rule(13)
const bx_mode = Cint
const BX_MODE_EVAL = bx_mode(0)
const BX_MODE_TRAIN = bx_mode(1)
const bx_role = Cint
const BX_ROLE_PARAMETER = bx_role(1)
const BX_ROLE_BUFFER = bx_role(2)
const BX_ROLE_GENERATOR = bx_role(4)
const bx_schedule_kind = Cint
const BX_SCHEDULE_CONSTANT = bx_schedule_kind(0)
const BX_SCHEDULE_STEP = bx_schedule_kind(1)
const BX_SCHEDULE_COSINE = bx_schedule_kind(2)
const BX_SCHEDULE_LINEAR = bx_schedule_kind(3)
const BX_SCHEDULE_ONE_CYCLE = bx_schedule_kind(4)
const bx_rule = Cint
const BX_RULE_SGD = bx_rule(0)
const BX_RULE_RMSPROP = bx_rule(1)
const BX_RULE_RPROP = bx_rule(2)
const BX_RULE_ADAM = bx_rule(3)
const BX_RULE_ADAMW = bx_rule(4)
const BX_RULE_AMSGRAD = bx_rule(5)
const BX_RULE_ADAMAX = bx_rule(6)
const BX_RULE_NADAM = bx_rule(7)
const BX_RULE_RADAM = bx_rule(8)
const BX_RULE_OADAM = bx_rule(9)
const BX_RULE_ADAGRAD = bx_rule(10)
const BX_RULE_ADADELTA = bx_rule(11)
const BX_RULE_ADABELIEF = bx_rule(12)
const BX_RULE_LION = bx_rule(13)
const BX_RULE_CUSTOM = bx_rule(14)
const bx_average = Cint
const BX_AVERAGE_OFF = bx_average(0)
const BX_AVERAGE_EXPONENTIAL = bx_average(1)
const BX_AVERAGE_EQUAL = bx_average(2)
const bx_loss_reduction = Cint
const BX_LOSS_MEAN = bx_loss_reduction(0)
const BX_LOSS_SUM = bx_loss_reduction(1)
const BX_LOSS_NONE = bx_loss_reduction(2)
const bx_scores = Cint
const BX_SCORES_LOGITS = bx_scores(0)
const BX_SCORES_LOG_PROBABILITIES = bx_scores(1)
const BX_SCORES_PROBABILITIES = bx_scores(2)
const bx_dist_reduction = Cint
const BX_DIST_SUM = bx_dist_reduction(0)
const BX_DIST_MEAN = bx_dist_reduction(1)
const BX_DIST_MAX = bx_dist_reduction(2)
const BX_DIST_MIN = bx_dist_reduction(3)
const bx_fft_scaling = Cint
const BX_FFT_SCALE_INVERSE = bx_fft_scaling(0)
const BX_FFT_SCALE_BOTH = bx_fft_scaling(1)
const BX_FFT_SCALE_FORWARD = bx_fft_scaling(2)
const bx_scatter_mode = Cint
const BX_SCATTER_SET = bx_scatter_mode(0)
const BX_SCATTER_ADD = bx_scatter_mode(1)
const BX_SCATTER_MUL = bx_scatter_mode(2)
const BX_SCATTER_MAX = bx_scatter_mode(3)
const BX_SCATTER_MIN = bx_scatter_mode(4)
const BX_SCATTER_MEAN = bx_scatter_mode(5)
const bx_interpolation = Cint
const BX_INTERPOLATION_DEFAULT = bx_interpolation(0)
const BX_INTERPOLATION_NEAREST = bx_interpolation(1)
const BX_INTERPOLATION_NEAREST_CENTER = bx_interpolation(2)
const BX_INTERPOLATION_LINEAR = bx_interpolation(3)
const BX_INTERPOLATION_CUBIC = bx_interpolation(4)
const bx_outside = Cint
const BX_OUTSIDE_ZEROS = bx_outside(0)
const BX_OUTSIDE_BORDER = bx_outside(1)
const BX_OUTSIDE_REFLECTION = bx_outside(2)
const bx_join = Cint
const BX_JOIN_ADD = bx_join(0)
const BX_JOIN_MUL = bx_join(1)
const BX_JOIN_MAX = bx_join(2)
const BX_JOIN_CONCAT = bx_join(3)
const bx_model_output = Cint
const BX_MODEL_LOGITS = bx_model_output(0)
const BX_MODEL_EMBEDDING = bx_model_output(1)
const BX_MODEL_FEATURES = bx_model_output(2)
const BX_MODEL_STAGES = bx_model_output(3)
const bx_onnx_scores = Cint
const BX_ONNX_RAW = bx_onnx_scores(0)
const BX_ONNX_SOFTMAX = bx_onnx_scores(1)
const BX_ONNX_SIGMOID = bx_onnx_scores(2)
const bx_task = Cint
const BX_TASK_DEFAULT = bx_task(0)
const BX_TASK_CLASSIFY = bx_task(1)
const BX_TASK_MULTI_LABEL = bx_task(2)
const BX_TASK_REGRESS = bx_task(3)
const BX_TASK_SEGMENT = bx_task(4)
const BX_TASK_DETECT = bx_task(5)
const BX_TASK_EMBED = bx_task(6)
const bx_bag_mode = Cint
const BX_BAG_MEAN = bx_bag_mode(0)
const BX_BAG_SUM = bx_bag_mode(1)
const BX_BAG_MAX = bx_bag_mode(2)
const bx_between = Cint
const BX_BETWEEN_LINEAR = bx_between(0)
const BX_BETWEEN_LOWER = bx_between(1)
const BX_BETWEEN_HIGHER = bx_between(2)
const BX_BETWEEN_NEAREST = bx_between(3)
const BX_BETWEEN_MIDPOINT = bx_between(4)
const bx_metric_kind = Cint
const BX_METRIC_SHARE = bx_metric_kind(0)
const BX_METRIC_ERROR = bx_metric_kind(1)
const BX_METRIC_COUNT = bx_metric_kind(2)
const bx_stage = Cint
const BX_STAGE_TRAINING = bx_stage(0)
const BX_STAGE_SCORING = bx_stage(1)
const BX_STAGE_EPOCH_DONE = bx_stage(2)
const bx_augmentation = Cint
const BX_AUGMENTATION_DEFAULT = bx_augmentation(0)
const BX_AUGMENTATION_NONE = bx_augmentation(1)
const BX_AUGMENTATION_SAFE = bx_augmentation(2)
const BX_AUGMENTATION_PHOTOS = bx_augmentation(3)

const bx_scope = UInt64

abstract type bx_tensor end
abstract type bx_tape end
abstract type bx_grads end
abstract type bx_compiled end
abstract type bx_strings end
abstract type bx_dict end
abstract type bx_table end
abstract type bx_dataset end
abstract type bx_loader end
abstract type bx_image_stream end
abstract type bx_module end
abstract type bx_plateau end
abstract type bx_optimizer end
abstract type bx_profile end
abstract type bx_string end
abstract type bx_context end
abstract type bx_cuda_kernel end
abstract type bx_op end
abstract type bx_dist end
abstract type bx_config end
abstract type bx_predictor end

struct bx_optional; is_set::Bool; value::Cdouble end
struct bx_device; kind::bx_device_kind; index::Cint end
struct bx_device_info <: Sized; size::Csize_t; model::NTuple{128,Cchar}; libraries::NTuple{256,Cchar}; memory_bytes::Csize_t; processors::Cint; fast_bf16::Bool end
struct bx_memory_info <: Sized; size::Csize_t; live_bytes::Csize_t; peak_bytes::Csize_t; cached_bytes::Csize_t; limit_bytes::Csize_t end
struct bx_shape; rank::Cint; dims::NTuple{8,Int64} end
struct bx_axes; count::Cint; at::NTuple{8,Cint} end
struct bx_list; count::Csize_t; items::Ptr{Ptr{bx_tensor}} end
struct bx_tensor_opts <: Sized; size::Csize_t; dtype::bx_dtype; device::bx_device end
struct bx_borrow_opts <: Sized; size::Csize_t; dtype::bx_dtype; device::bx_device; strides::Ptr{Int64}; release::Ptr{Cvoid}; context::Ptr{Cvoid} end
struct bx_print_opts <: Sized; size::Csize_t; digits::Cint; whole::Bool end
struct bx_buffer <: Sized; size::Csize_t; data::Ptr{Cvoid}; dtype::bx_dtype; device::bx_device; shape::bx_shape; strides::NTuple{8,Int64}; stream::Ptr{Cvoid} end
struct bx_attention_opts <: Sized; size::Csize_t; mask::Ptr{bx_tensor}; bias::Ptr{bx_tensor}; causal::Bool; scale::bx_optional; dropout::Cdouble; generator::Ptr{bx_tensor}; key_lengths::Ptr{bx_tensor}; query_offsets::Ptr{bx_tensor}; grouped_heads::Bool end
struct bx_rotary_opts <: Sized; size::Csize_t; base::Cdouble; features::Int64; interleaved::Bool; offsets::Ptr{bx_tensor}; positions::Ptr{bx_tensor}; frequencies::Ptr{bx_tensor} end
struct bx_conv_opts <: Sized; size::Csize_t; stride::NTuple{3,Int64}; dilation::NTuple{3,Int64}; pad::NTuple{3,Int64}; pad_lo::NTuple{3,Int64}; pad_hi::NTuple{3,Int64}; output_pad::NTuple{3,Int64}; groups::Int64; same::bx_same; flip::Bool end
struct bx_pad_opts <: Sized; size::Csize_t; mode::bx_pad_mode; value::Cdouble end
struct bx_unfold_opts <: Sized; size::Csize_t; stride::NTuple{3,Int64}; dilation::NTuple{3,Int64}; pad::NTuple{3,Int64}; pad_lo::NTuple{3,Int64}; pad_hi::NTuple{3,Int64} end
struct bx_window_opts <: Sized; size::Csize_t; dtype::bx_dtype; device::bx_device; symmetric::Bool end
struct bx_stft_opts <: Sized; size::Csize_t; hop::Int64; window::Ptr{bx_tensor}; uncentered::Bool; pad_zeros::Bool; normalized::Bool; two_sided::Bool; power::Cdouble; length::Int64 end
struct bx_mel_opts <: Sized; size::Csize_t; dtype::bx_dtype; device::bx_device; low::Cdouble; high::Cdouble; slaney::Bool; equal_areas::Bool end
struct bx_decibel_opts <: Sized; size::Csize_t; reference::Cdouble; floor::Cdouble; range::Cdouble end
struct bx_pullback_opts <: Sized; size::Csize_t; keep_tape::Bool end
struct bx_jacobian_opts <: Sized; size::Csize_t; forward::Bool end
struct bx_check_gradients_opts <: Sized; size::Csize_t; order::Cint; step::Cdouble; tolerance::Cdouble; seed::UInt64; skip_jvp::Bool end
struct bx_checkpoint_opts <: Sized; size::Csize_t end
struct bx_vmap_opts <: Sized; size::Csize_t; in_axes::Ptr{Cint}; out_axes::Ptr{Cint} end
struct bx_per_sample_grads_opts <: Sized; size::Csize_t end
struct bx_mapslices_opts <: Sized; size::Csize_t; slice_by_slice::Bool end
struct bx_compile_opts <: Sized; size::Csize_t; max_plans::Csize_t; skip_passes::Ptr{Cchar} end
struct bx_compiled_info <: Sized; size::Csize_t; calls::UInt64; traces::UInt64; plans::Csize_t end
struct bx_safetensors_opts <: Sized; size::Csize_t; map::Bool end
struct bx_weights_opts <: Sized; size::Csize_t; map::Bool; entry::Ptr{Cchar} end
struct bx_npy_opts <: Sized; size::Csize_t end
struct bx_csv_opts <: Sized; size::Csize_t; delimiter::Cchar; decimal_mark::Cchar; header::bx_csv_header; allow_missing::Bool; skip_lines::Int64; text_columns::Ptr{Ptr{Cchar}}; text_column_count::Csize_t end
struct bx_idx_opts <: Sized; size::Csize_t end
struct bx_decode_image_opts <: Sized; size::Csize_t; min_side::Int64; max_pixels::Int64; pixels::bx_image_pixels end
struct bx_encode_image_opts <: Sized; size::Csize_t; format::bx_image_format; quality::Cint; depth::Int64; palette::Ptr{UInt8}; palette_colors::Csize_t end
struct bx_list_images_opts <: Sized; size::Csize_t end
struct bx_resize_image_opts <: Sized; size::Csize_t; filter::bx_image_filter; box::NTuple{4,Cdouble} end
struct bx_preprocess_opts <: Sized; size::Csize_t; height::Int64; width::Int64; channels::Cint; interpolation::bx_image_filter; crop_mode::bx_crop_mode; crop_pct::Cdouble; mean::NTuple{3,Cdouble}; std::NTuple{3,Cdouble}; depth::Int64 end
struct bx_image_geometry <: Sized; size::Csize_t; height::Int64; width::Int64; input_height::Int64; input_width::Int64; scale_x::Cdouble; scale_y::Cdouble; offset_x::Cdouble; offset_y::Cdouble end
struct bx_dataset_tensors_opts <: Sized; size::Csize_t end
struct bx_dataset_csv_opts <: Sized; size::Csize_t; target::Ptr{Cchar}; classes::Bool; dtype::bx_dtype; csv::Ptr{bx_csv_opts} end
struct bx_sample <: Sized; size::Csize_t; index::Int64; seed::UInt64; context::Ptr{Cvoid} end
struct bx_dataset_callback_opts <: Sized; size::Csize_t; classes::Int64; context::Ptr{Cvoid}; release::Ptr{Cvoid} end
struct bx_dataset_images_opts <: Sized; size::Csize_t; classes::Ptr{Ptr{Cchar}}; class_count::Csize_t; min_side::Int64; cache_bytes::bx_optional; skip_check::Bool; split::Ptr{Cchar}; progress::Ptr{Cvoid}; context::Ptr{Cvoid}; keep_overlap::Bool; as_classes::Bool; as_splits::Bool; columns::Ptr{Ptr{Cchar}}; column_count::Csize_t; label_separator::Ptr{Cchar}; ignore::bx_optional; targets::bx_targets end
struct bx_dataset_split_opts <: Sized; size::Csize_t; seed::UInt64; in_order::Bool end
struct bx_box; left::Cfloat; top::Cfloat; right::Cfloat; bottom::Cfloat; area::Cfloat; label::Int32; is_crowd::Bool end
struct bx_dataset_info <: Sized; size::Csize_t; damaged::Int64; unlabeled::Int64; other_files::Int64; trained_on::Int64; most_boxes::Int64; mended_boxes::Int64; skipped_boxes::Int64; empty_images::Int64 end
struct bx_augment_opts <: Sized; size::Csize_t; crop_area::Cdouble; crop_aspect::Cdouble; flip::Cdouble; flip_vertical::Cdouble; brightness::Cdouble; contrast::Cdouble; saturation::Cdouble; hue::Cdouble; mixup::Cdouble; cutmix::Cdouble; shrink::Cdouble end
struct bx_loader_opts <: Sized; size::Csize_t; batch::Int64; shuffle::Bool; drop_last::Bool; seed::UInt64; device::bx_device; workers::Cint; prefetch::Cint; preprocess::Ptr{bx_preprocess_opts}; augment::Ptr{bx_augment_opts}; dtype::bx_dtype; shard::Cint; shards::Cint; decoding::Int64 end
struct bx_image_stream_opts <: Sized; size::Csize_t; batch::Int64; preprocess::Ptr{bx_preprocess_opts}; device::bx_device; dtype::bx_dtype; workers::Cint; pad::Bool end
struct bx_init_opts <: Sized; size::Csize_t; rule::bx_init_rule; gain::Cdouble; value::Cdouble; mean::Cdouble; deviation::Cdouble; low::Cdouble; high::Cdouble; sparsity::Cdouble; use_fan_out::Bool; fan::Int64; function_::Ptr{Cvoid}; context::Ptr{Cvoid} end
struct bx_modules; count::Csize_t; items::Ptr{Ptr{bx_module}} end
struct bx_module_state_opts <: Sized; size::Csize_t; prefix::Ptr{Cchar}; generators::Bool; skip::Ptr{Ptr{Cchar}}; skip_count::Csize_t; allow_missing::Bool; allow_unused::Bool; map::Bool end
struct bx_layer_info <: Sized; size::Csize_t; path::Ptr{Cchar}; kind::Ptr{Cchar}; depth::Cint; is_leaf::Bool; shape::bx_shape; parameters::Int64 end
struct bx_module_summary_opts <: Sized; size::Csize_t; depth::Cint end
struct bx_module_opts <: Sized; size::Csize_t; forward::Ptr{Cvoid}; forward_many::Ptr{Cvoid}; input_count::Csize_t; output_count::Csize_t; input_names::Ptr{Ptr{Cchar}}; config::Ptr{Cvoid}; config_size::Csize_t; release::Ptr{Cvoid}; copies_inputs::Bool end
struct bx_module_declare_opts <: Sized; size::Csize_t; role::bx_role; dtype::bx_dtype; layout::bx_layout; init::Ptr{bx_init_opts}; optional::Bool end
struct bx_schedule_opts <: Sized; size::Csize_t; kind::bx_schedule_kind; steps::Int64; warmup::Int64; decay::Cdouble; floor::bx_optional; function_::Ptr{Cvoid}; context::Ptr{Cvoid} end
struct bx_plateau_opts <: Sized; size::Csize_t; patience::bx_optional; threshold::bx_optional; maximize::Bool; cooldown::Int64; optimizer::Ptr{bx_optimizer}; factor::Cdouble; min_lr::Cdouble end
struct bx_update <: Sized; size::Csize_t; parameter::Ptr{bx_tensor}; gradient::Ptr{bx_tensor}; lr::Ptr{bx_tensor}; step::Ptr{bx_tensor}; state::Ptr{Ptr{bx_tensor}}; context::Ptr{Cvoid} end
struct bx_optimizer_opts <: Sized; size::Csize_t; lr::Cdouble; momentum::Cdouble; beta1::bx_optional; beta2::bx_optional; epsilon::bx_optional; weight_decay::bx_optional; decoupled::Bool; nesterov::Bool; centered::Bool; schedule::Ptr{bx_schedule_opts}; clip_norm::Cdouble; clip_value::Cdouble; accumulate::Int64; loss_scale::Cdouble; loss_scale_interval::Int64; average::bx_average; average_decay::Cdouble; average_start::Int64; names::Ptr{Ptr{Cchar}}; rule::Ptr{Cvoid}; rule_states::Csize_t; context::Ptr{Cvoid} end
struct bx_optimizer_group_opts <: Sized; size::Csize_t; lr::bx_optional; momentum::bx_optional; beta1::bx_optional; beta2::bx_optional; epsilon::bx_optional; weight_decay::bx_optional end
struct bx_optimizer_state_opts <: Sized; size::Csize_t; prefix::Ptr{Cchar} end
struct bx_profile_opts <: Sized; size::Csize_t; by_shape::Bool end
struct bx_profile_entry <: Sized; size::Csize_t; op::Ptr{Cchar}; calls::UInt64; launches::UInt64; seconds::Cdouble; bytes::Cdouble; flops::Cdouble end
struct bx_ctc_opts <: Sized; size::Csize_t; input_lengths::Ptr{bx_tensor}; target_lengths::Ptr{bx_tensor}; blank::Int64; zero_infinity::Bool end
struct bx_loss_opts <: Sized; size::Csize_t; reduction::bx_loss_reduction; weight::Ptr{bx_tensor}; scores::bx_scores; smoothing::Cdouble; axes::bx_axes; ignore_index::bx_optional; positive_weight::Ptr{bx_tensor}; rates::Bool end
struct bx_nms_opts <: Sized; size::Csize_t; groups::Ptr{bx_tensor}; limit::Int64 end
struct bx_roi_align_opts <: Sized; size::Csize_t; scale::bx_optional; samples::Int64; aligned::Bool end
struct bx_context_opts <: Sized; size::Csize_t end
struct bx_scan_opts <: Sized; size::Csize_t; steps::Int64; reverse::Bool end
struct bx_while_opts <: Sized; size::Csize_t; max_steps::Int64 end
struct bx_cuda_compile_opts <: Sized; size::Csize_t; file_name::Ptr{Cchar}; flags::Ptr{Ptr{Cchar}}; flag_count::Csize_t end
struct bx_cuda_launch_opts <: Sized; size::Csize_t; grid::NTuple{3,UInt32}; block::NTuple{3,UInt32}; shared_bytes::Csize_t end
struct bx_op_call <: Sized; size::Csize_t; context::Ptr{Cvoid}; attrs::Ptr{Cvoid}; inputs::bx_list; outputs::bx_list end
struct bx_op_opts <: Sized; size::Csize_t; output_count::Csize_t; attrs_size::Csize_t; context::Ptr{Cvoid}; release::Ptr{Cvoid}; forward::Ptr{Cvoid}; describe::Ptr{Cvoid}; cpu::Ptr{Cvoid}; cuda::Ptr{Cvoid}; vjp::Ptr{Cvoid}; jvp::Ptr{Cvoid}; vmap::Ptr{Cvoid} end
struct bx_dist_opts <: Sized; size::Csize_t; timeout_seconds::Cdouble; bucket_bytes::Csize_t; keep_threads::Bool end
struct bx_dlpack_view; data::Ptr{Cvoid}; device_type::Int32; device_id::Int32; rank::Int32; type_code::UInt8; type_bits::UInt8; type_lanes::UInt16; shape::Ptr{Int64}; strides::Ptr{Int64}; byte_offset::UInt64 end
struct bx_dlpack; major::UInt32; minor::UInt32; context::Ptr{Cvoid}; deleter::Ptr{Cvoid}; flags::UInt64; view::bx_dlpack_view end
struct bx_dlpack_legacy; view::bx_dlpack_view; context::Ptr{Cvoid}; deleter::Ptr{Cvoid} end
struct bx_dlpack_opts <: Sized; size::Csize_t; stream::Ptr{Cvoid}; share::Bool end
struct bx_fft_opts <: Sized; size::Csize_t; lengths::NTuple{3,Int64}; scaling::bx_fft_scaling end
struct bx_hub_opts <: Sized; size::Csize_t; revision::Ptr{Cchar}; cache::Ptr{Cchar}; endpoint::Ptr{Cchar}; token::Ptr{Cchar}; refresh::Bool; offline::Bool; attempts::Cint; retry_seconds::Cdouble; stall_seconds::Cdouble; progress::Ptr{Cvoid}; context::Ptr{Cvoid} end
struct bx_config_opts <: Sized; size::Csize_t end
struct bx_scatter_opts <: Sized; size::Csize_t; mode::bx_scatter_mode; exclude_base::Bool end
struct bx_repeat_interleave_opts <: Sized; size::Csize_t; total::Int64 end
struct bx_bincount_opts <: Sized; size::Csize_t; bins::Int64; weights::Ptr{bx_tensor} end
struct bx_embedding_opts <: Sized; size::Csize_t; padding_index::bx_optional end
struct bx_pool_opts <: Sized; size::Csize_t; stride::NTuple{3,Int64}; dilation::NTuple{3,Int64}; pad::NTuple{3,Int64}; pad_lo::NTuple{3,Int64}; pad_hi::NTuple{3,Int64}; same::bx_same; ceil_mode::Bool; exclude_padding::Bool end
struct bx_multinomial_opts <: Sized; size::Csize_t; without_replacement::Bool end
struct bx_dropout_opts <: Sized; size::Csize_t; axes::bx_axes end
struct bx_resize_opts <: Sized; size::Csize_t; to::bx_shape; scale::NTuple{3,Cdouble}; mode::bx_interpolation; align_corners::Bool; antialias::Bool end
struct bx_grid_sample_opts <: Sized; size::Csize_t; mode::bx_interpolation; outside::bx_outside; align_corners::Bool end
struct bx_rotate_opts <: Sized; size::Csize_t; mode::bx_interpolation; outside::bx_outside end
struct bx_nn_join_opts <: Sized; size::Csize_t; join::bx_join; axis::bx_optional; function_::Ptr{Cvoid}; context::Ptr{Cvoid} end
struct bx_nn_layer_opts <: Sized; size::Csize_t; no_bias::Bool; activation::Ptr{Cvoid}; weight_init::Ptr{bx_init_opts}; bias_init::Ptr{bx_init_opts} end
struct bx_nn_norm_opts <: Sized; size::Csize_t; epsilon::bx_optional; momentum::bx_optional; affine::bx_optional; track_statistics::bx_optional; no_bias::Bool; axes::bx_axes end
struct bx_lbfgs_opts <: Sized; size::Csize_t; max_steps::Int64; history::Cint; tolerance::Cdouble end
struct bx_solve_triangular_opts <: Sized; size::Csize_t; upper::Bool; unit_diagonal::Bool end
struct bx_pseudo_inverse_opts <: Sized; size::Csize_t; tolerance::bx_optional end
struct bx_factor_opts <: Sized; size::Csize_t; complete::Bool end
struct bx_model_opts <: Sized; size::Csize_t; classes::Int64; channels::Int64; height::Int64; width::Int64; output::bx_model_output; device::bx_device; dtype::bx_dtype; seed::UInt64; dropout::bx_optional; stochastic_depth::Cdouble; new_classifier::Bool; uninitialized::Bool; weights::Ptr{Cchar}; map::Bool; hub::Ptr{bx_hub_opts}; prefix::Ptr{Cchar} end
struct bx_model_save_opts <: Sized; size::Csize_t end
struct bx_model_unet_opts <: Sized; size::Csize_t; width::Int64; seed::UInt64 end
struct bx_model_info <: Sized; size::Csize_t; name::Ptr{Cchar}; family::Ptr{Cchar}; tag::Ptr{Cchar}; channels::Int64; height::Int64; width::Int64; classes::Int64; parameters::Int64 end
struct bx_norm_opts <: Sized; size::Csize_t; epsilon::bx_optional; momentum::bx_optional; training::Bool; axes::bx_axes end
struct bx_onnx_opts <: Sized; size::Csize_t; device::bx_device; dtype::bx_dtype; classes::Int64 end
struct bx_onnx_save_opts <: Sized; size::Csize_t; config::Ptr{bx_config}; weights::Ptr{bx_dict}; external_data::Bool end
struct bx_onnx_info <: Sized; size::Csize_t; opset::Int64; producer::Ptr{Cchar}; producer_version::Ptr{Cchar}; input_count::Csize_t; output_count::Csize_t; node_count::Csize_t end
struct bx_onnx_port <: Sized; size::Csize_t; name::Ptr{Cchar}; dtype::bx_dtype; shape::bx_shape; size_names::NTuple{8,Ptr{Cchar}} end
struct bx_onnx_export_opts <: Sized; size::Csize_t; batch_axes::Ptr{Cint}; input_names::Ptr{Ptr{Cchar}}; output_names::Ptr{Ptr{Cchar}}; config::Ptr{bx_config}; output_count::Csize_t; opset::Cint; fixed_batch::Bool; external_data::Bool end
struct bx_predictor_opts <: Sized; size::Csize_t; task::bx_task; device::bx_device; dtype::bx_dtype; weights::Ptr{Cchar}; prefix::Ptr{Cchar}; hub::Ptr{bx_hub_opts}; compile::Bool end
struct bx_predict_opts <: Sized; size::Csize_t; threshold::bx_optional end
struct bx_find_config_opts <: Sized; size::Csize_t; path::Ptr{Cchar} end
struct bx_draw_opts <: Sized; size::Csize_t; config::Ptr{bx_config}; no_legend::Bool end
struct bx_quantize_opts <: Sized; size::Csize_t; dtype::bx_dtype; tolerance::Cdouble; held_out::bx_list; progress::Ptr{Cvoid}; context::Ptr{Cvoid} end
struct bx_quantize_info <: Sized; size::Csize_t; layers::Int64; quantized::Int64; quantized_work::Cdouble; error::Cdouble; agreement::Cdouble end
struct bx_reduce_opts <: Sized; size::Csize_t; axes::bx_axes; keep_axes::Bool; correction::bx_optional; order::bx_optional end
struct bx_nn_embedding_opts <: Sized; size::Csize_t; padding_index::bx_optional; mode::bx_bag_mode; weight_init::Ptr{bx_init_opts} end
struct bx_nn_recurrent_opts <: Sized; size::Csize_t; no_bias::Bool; activation::Ptr{Cvoid}; layers::Int64; bidirectional::Bool; batch_first::Bool; dropout::Cdouble end
struct bx_nn_attention_opts <: Sized; size::Csize_t; no_bias::Bool; batch_first::Bool; causal::Bool; dropout::Cdouble; key_features::Int64; value_features::Int64 end
struct bx_nn_transformer_opts <: Sized; size::Csize_t; no_bias::Bool; batch_first::Bool; causal::Bool; norm_first::Bool; dropout::bx_optional; epsilon::bx_optional; activation::Ptr{Cvoid} end
struct bx_sort_opts <: Sized; size::Csize_t; descending::Bool end
struct bx_top_k_opts <: Sized; size::Csize_t; smallest::Bool end
struct bx_search_sorted_opts <: Sized; size::Csize_t; after_equals::Bool end
struct bx_unique_opts <: Sized; size::Csize_t; slices::Bool; axis::Cint end
struct bx_nan_to_num_opts <: Sized; size::Csize_t; nan::Cdouble; positive::bx_optional; negative::bx_optional end
struct bx_quantile_opts <: Sized; size::Csize_t; axes::bx_axes; keep_axes::Bool; between::bx_between end
struct bx_cdist_opts <: Sized; size::Csize_t; order::bx_optional end
struct bx_training_opts <: Sized; size::Csize_t; model::Ptr{bx_module}; optimizer::Ptr{bx_optimizer}; loader::Ptr{bx_loader}; variables::bx_list; prefix::Ptr{Cchar} end
struct bx_metric; name::Ptr{Cchar}; title::Ptr{Cchar}; kind::bx_metric_kind; value::Cdouble end
struct bx_metrics; count::Csize_t; items::NTuple{12,bx_metric} end
struct bx_score <: Sized; size::Csize_t; samples::Int64; top1::Cdouble; loss::Cdouble; balanced_accuracy::Cdouble; metrics::bx_metrics end
struct bx_class_score; samples::Int64; predicted::Int64; right::Int64 end
struct bx_progress <: Sized; size::Csize_t; stage::bx_stage; epoch::Int64; epochs::Int64; batch::Int64; batches::Int64; samples_per_second::Cdouble; seconds_left::Cdouble; training::Ptr{bx_score}; validation::Ptr{bx_score} end
struct bx_model_for_data_opts <: Sized; size::Csize_t; model::Ptr{bx_model_opts}; from_scratch::Bool end
struct bx_evaluate_opts <: Sized; size::Csize_t; preprocess::Ptr{bx_preprocess_opts}; batch::Int64; workers::Cint; eager::Bool; progress::Ptr{Cvoid}; context::Ptr{Cvoid}; group::Ptr{bx_dist}; classes::Ptr{bx_class_score}; config::Ptr{bx_config}; class_metrics::Ptr{bx_metrics} end
struct bx_train_result <: Sized; size::Csize_t; kept_epoch::Int64; training_samples::Int64; validation_samples::Int64; trained_on::Int64; top1::Cdouble; balanced_accuracy::Cdouble; loss::Cdouble; is_best::Bool; metrics::bx_metrics end
struct bx_train_opts <: Sized; size::Csize_t; config::Ptr{bx_config}; head::Ptr{bx_module}; epochs::Int64; batch::Int64; lr::Cdouble; weight_decay::bx_optional; smoothing::Cdouble; seed::UInt64; augment::Ptr{bx_augment_opts}; precision::bx_optional; eager::Bool; workers::Cint; checkpoint_seconds::Cdouble; resume::Bool; overwrite::Bool; progress::Ptr{Cvoid}; context::Ptr{Cvoid}; group::Ptr{bx_dist}; sync_batch_norm::Bool; parent::Ptr{Cchar}; result::Ptr{bx_train_result}; augmentation::bx_augmentation; equal_weights::Bool; keep_last::Bool; keep_preprocessing::Bool; allow_changed_data::Bool end
struct bx_dataset_map_opts <: Sized; size::Csize_t; field_count::Csize_t; keeps_labels::Bool; context::Ptr{Cvoid} end
struct bx_dataset_balance_opts <: Sized; size::Csize_t; undersample::Bool; seed::UInt64 end

bx_version() = @ccall gc_safe=true libborax.bx_version()::Ptr{Cchar}
bx_last_error() = @ccall gc_safe=true libborax.bx_last_error()::Ptr{Cchar}
bx_last_status() = @ccall gc_safe=true libborax.bx_last_status()::bx_status
bx_clear_error() = @ccall gc_safe=true libborax.bx_clear_error()::Cvoid
bx_raise(status, message) = @ccall gc_safe=true libborax.bx_raise(status::bx_status, message::Cstring)::bx_status
bx_set_error_hook(hook, context) = @ccall gc_safe=true libborax.bx_set_error_hook(hook::Ptr{Cvoid}, context::Ptr{Cvoid})::Cvoid
bx_set_log_callback(callback, context) = @ccall gc_safe=true libborax.bx_set_log_callback(callback::Ptr{Cvoid}, context::Ptr{Cvoid})::Cvoid
bx_set_debug(enabled) = @ccall gc_safe=true libborax.bx_set_debug(enabled::Bool)::Cvoid
bx_scope_begin() = @ccall gc_safe=true libborax.bx_scope_begin()::bx_scope
bx_scope_end(scope) = @ccall gc_safe=true libborax.bx_scope_end(scope::bx_scope)::bx_status
bx_scope_status() = @ccall gc_safe=true libborax.bx_scope_status()::bx_status
bx_device_count(kind) = @ccall gc_safe=true libborax.bx_device_count(kind::bx_device_kind)::Cint
bx_device_check(device) = @ccall gc_safe=true libborax.bx_device_check(device::bx_device)::bx_status
bx_device_best() = @ccall gc_safe=true libborax.bx_device_best()::bx_device
bx_device_parse(text, device) = @ccall gc_safe=true libborax.bx_device_parse(text::Cstring, device::Ptr{bx_device})::bx_status
bx_device_name(device) = @ccall gc_safe=true libborax.bx_device_name(device::bx_device)::Ptr{Cchar}
bx_device_equal(a, b) = @ccall gc_safe=true libborax.bx_device_equal(a::bx_device, b::bx_device)::Bool
bx_device_describe(device, info) = @ccall gc_safe=true libborax.bx_device_describe(device::bx_device, info::Ptr{bx_device_info})::bx_status
bx_memory_describe(device, stats) = @ccall gc_safe=true libborax.bx_memory_describe(device::bx_device, stats::Ptr{bx_memory_info})::bx_status
bx_memory_reset_peak(device) = @ccall gc_safe=true libborax.bx_memory_reset_peak(device::bx_device)::bx_status
bx_memory_set_limit(device, bytes) = @ccall gc_safe=true libborax.bx_memory_set_limit(device::bx_device, bytes::Csize_t)::bx_status
bx_memory_trim(device) = @ccall gc_safe=true libborax.bx_memory_trim(device::bx_device)::bx_status
bx_synchronize(device) = @ccall gc_safe=true libborax.bx_synchronize(device::bx_device)::bx_status
bx_get_stream(device) = @ccall gc_safe=true libborax.bx_get_stream(device::bx_device)::Ptr{Cvoid}
bx_set_stream(device, stream) = @ccall gc_safe=true libborax.bx_set_stream(device::bx_device, stream::Ptr{Cvoid})::bx_status
bx_launch_count() = @ccall gc_safe=true libborax.bx_launch_count()::UInt64
bx_get_threads() = @ccall gc_safe=true libborax.bx_get_threads()::Cint
bx_set_threads(count) = @ccall gc_safe=true libborax.bx_set_threads(count::Cint)::bx_status
bx_set_precision(precision) = @ccall gc_safe=true libborax.bx_set_precision(precision::bx_precision)::bx_precision
bx_get_precision() = @ccall gc_safe=true libborax.bx_get_precision()::bx_precision
bx_set_deterministic(enabled) = @ccall gc_safe=true libborax.bx_set_deterministic(enabled::Bool)::Cvoid
bx_get_deterministic() = @ccall gc_safe=true libborax.bx_get_deterministic()::Bool
bx_set_winograd(enabled) = @ccall gc_safe=true libborax.bx_set_winograd(enabled::Bool)::Cvoid
bx_get_winograd() = @ccall gc_safe=true libborax.bx_get_winograd()::Bool
bx_dtype_size(dtype) = @ccall gc_safe=true libborax.bx_dtype_size(dtype::bx_dtype)::Csize_t
bx_dtype_name(dtype) = @ccall gc_safe=true libborax.bx_dtype_name(dtype::bx_dtype)::Ptr{Cchar}
bx_dtype_is_float(dtype) = @ccall gc_safe=true libborax.bx_dtype_is_float(dtype::bx_dtype)::Bool
bx_keep(x) = @ccall gc_safe=true libborax.bx_keep(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_share(x) = @ccall gc_safe=true libborax.bx_share(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_hoist(x) = @ccall gc_safe=true libborax.bx_hoist(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_scope_return(scope, result) = @ccall gc_safe=true libborax.bx_scope_return(scope::bx_scope, result::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_free(x) = @ccall gc_safe=true libborax.bx_free(x::Ptr{bx_tensor})::Cvoid
bx_status_of(x) = @ccall gc_safe=true libborax.bx_status_of(x::Ptr{bx_tensor})::bx_status
bx_error_of(x) = @ccall gc_safe=true libborax.bx_error_of(x::Ptr{bx_tensor})::Ptr{Cchar}
bx_dtype_of(x) = @ccall gc_safe=true libborax.bx_dtype_of(x::Ptr{bx_tensor})::bx_dtype
bx_device_of(x) = @ccall gc_safe=true libborax.bx_device_of(x::Ptr{bx_tensor})::bx_device
bx_shape_of(x) = @ccall gc_safe=true libborax.bx_shape_of(x::Ptr{bx_tensor})::bx_shape
bx_rank(x) = @ccall gc_safe=true libborax.bx_rank(x::Ptr{bx_tensor})::Cint
bx_numel(x) = @ccall gc_safe=true libborax.bx_numel(x::Ptr{bx_tensor})::Int64
bx_dim(x, axis) = @ccall gc_safe=true libborax.bx_dim(x::Ptr{bx_tensor}, axis::Cint)::Int64
bx_from_host(data, shape, opts) = @ccall gc_safe=true libborax.bx_from_host(data::Ptr{Cvoid}, shape::bx_shape, opts::Ptr{bx_tensor_opts})::Ptr{bx_tensor}
bx_borrow(data, shape, opts) = @ccall gc_safe=true libborax.bx_borrow(data::Ptr{Cvoid}, shape::bx_shape, opts::Ptr{bx_borrow_opts})::Ptr{bx_tensor}
bx_touch(x) = @ccall gc_safe=true libborax.bx_touch(x::Ptr{bx_tensor})::bx_status
bx_scalar(value) = @ccall gc_safe=true libborax.bx_scalar(value::Cdouble)::Ptr{bx_tensor}
bx_integer(value) = @ccall gc_safe=true libborax.bx_integer(value::Int64)::Ptr{bx_tensor}
bx_full(shape, value, opts) = @ccall gc_safe=true libborax.bx_full(shape::bx_shape, value::Cdouble, opts::Ptr{bx_tensor_opts})::Ptr{bx_tensor}
bx_zeros(shape, opts) = @ccall gc_safe=true libborax.bx_zeros(shape::bx_shape, opts::Ptr{bx_tensor_opts})::Ptr{bx_tensor}
bx_ones(shape, opts) = @ccall gc_safe=true libborax.bx_ones(shape::bx_shape, opts::Ptr{bx_tensor_opts})::Ptr{bx_tensor}
bx_arange(start, stop, step, opts) = @ccall gc_safe=true libborax.bx_arange(start::Cdouble, stop::Cdouble, step::Cdouble, opts::Ptr{bx_tensor_opts})::Ptr{bx_tensor}
bx_linspace(start, stop, count, opts) = @ccall gc_safe=true libborax.bx_linspace(start::Cdouble, stop::Cdouble, count::Int64, opts::Ptr{bx_tensor_opts})::Ptr{bx_tensor}
bx_eye(rows, columns, opts) = @ccall gc_safe=true libborax.bx_eye(rows::Int64, columns::Int64, opts::Ptr{bx_tensor_opts})::Ptr{bx_tensor}
bx_cast(x, dtype) = @ccall gc_safe=true libborax.bx_cast(x::Ptr{bx_tensor}, dtype::bx_dtype)::Ptr{bx_tensor}
bx_to_device(x, device) = @ccall gc_safe=true libborax.bx_to_device(x::Ptr{bx_tensor}, device::bx_device)::Ptr{bx_tensor}
bx_to_layout(x, layout) = @ccall gc_safe=true libborax.bx_to_layout(x::Ptr{bx_tensor}, layout::bx_layout)::Ptr{bx_tensor}
bx_stop_gradient(x) = @ccall gc_safe=true libborax.bx_stop_gradient(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_to_host(x, data, bytes) = @ccall gc_safe=true libborax.bx_to_host(x::Ptr{bx_tensor}, data::Ptr{Cvoid}, bytes::Csize_t)::bx_status
bx_item(x) = @ccall gc_safe=true libborax.bx_item(x::Ptr{bx_tensor})::Cdouble
bx_print(x, stream, opts) = @ccall gc_safe=true libborax.bx_print(x::Ptr{bx_tensor}, stream::Ptr{Cvoid}, opts::Ptr{bx_print_opts})::bx_status
bx_export(x, buffer) = @ccall gc_safe=true libborax.bx_export(x::Ptr{bx_tensor}, buffer::Ptr{bx_buffer})::bx_status
bx_variable(initial) = @ccall gc_safe=true libborax.bx_variable(initial::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_is_variable(x) = @ccall gc_safe=true libborax.bx_is_variable(x::Ptr{bx_tensor})::Bool
bx_assign(variable, value) = @ccall gc_safe=true libborax.bx_assign(variable::Ptr{bx_tensor}, value::Ptr{bx_tensor})::bx_status
bx_snapshot(x) = @ccall gc_safe=true libborax.bx_snapshot(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_set_frozen(variable, frozen) = @ccall gc_safe=true libborax.bx_set_frozen(variable::Ptr{bx_tensor}, frozen::Bool)::bx_status
bx_is_frozen(x) = @ccall gc_safe=true libborax.bx_is_frozen(x::Ptr{bx_tensor})::Bool
bx_relu(x) = @ccall gc_safe=true libborax.bx_relu(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_relu6(x) = @ccall gc_safe=true libborax.bx_relu6(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_leaky_relu(x, slope) = @ccall gc_safe=true libborax.bx_leaky_relu(x::Ptr{bx_tensor}, slope::Cdouble)::Ptr{bx_tensor}
bx_prelu(x, slope) = @ccall gc_safe=true libborax.bx_prelu(x::Ptr{bx_tensor}, slope::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_rrelu(x, generator, low, high) = @ccall gc_safe=true libborax.bx_rrelu(x::Ptr{bx_tensor}, generator::Ptr{bx_tensor}, low::Cdouble, high::Cdouble)::Ptr{bx_tensor}
bx_trelu(x, threshold) = @ccall gc_safe=true libborax.bx_trelu(x::Ptr{bx_tensor}, threshold::Cdouble)::Ptr{bx_tensor}
bx_elu(x, alpha) = @ccall gc_safe=true libborax.bx_elu(x::Ptr{bx_tensor}, alpha::Cdouble)::Ptr{bx_tensor}
bx_celu(x, alpha) = @ccall gc_safe=true libborax.bx_celu(x::Ptr{bx_tensor}, alpha::Cdouble)::Ptr{bx_tensor}
bx_selu(x) = @ccall gc_safe=true libborax.bx_selu(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_gelu(x) = @ccall gc_safe=true libborax.bx_gelu(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_gelu_tanh(x) = @ccall gc_safe=true libborax.bx_gelu_tanh(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_silu(x) = @ccall gc_safe=true libborax.bx_silu(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_hardswish(x) = @ccall gc_safe=true libborax.bx_hardswish(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_mish(x) = @ccall gc_safe=true libborax.bx_mish(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_lisht(x) = @ccall gc_safe=true libborax.bx_lisht(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_sigmoid(x) = @ccall gc_safe=true libborax.bx_sigmoid(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_hardsigmoid(x) = @ccall gc_safe=true libborax.bx_hardsigmoid(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_logsigmoid(x) = @ccall gc_safe=true libborax.bx_logsigmoid(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_hardtanh(x, low, high) = @ccall gc_safe=true libborax.bx_hardtanh(x::Ptr{bx_tensor}, low::Cdouble, high::Cdouble)::Ptr{bx_tensor}
bx_softplus(x) = @ccall gc_safe=true libborax.bx_softplus(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_softsign(x) = @ccall gc_safe=true libborax.bx_softsign(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_logcosh(x) = @ccall gc_safe=true libborax.bx_logcosh(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_tanhshrink(x) = @ccall gc_safe=true libborax.bx_tanhshrink(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_softshrink(x, lambda) = @ccall gc_safe=true libborax.bx_softshrink(x::Ptr{bx_tensor}, lambda::Cdouble)::Ptr{bx_tensor}
bx_glu(x, axis) = @ccall gc_safe=true libborax.bx_glu(x::Ptr{bx_tensor}, axis::Cint)::Ptr{bx_tensor}
bx_softmax(x, axis) = @ccall gc_safe=true libborax.bx_softmax(x::Ptr{bx_tensor}, axis::Cint)::Ptr{bx_tensor}
bx_log_softmax(x, axis) = @ccall gc_safe=true libborax.bx_log_softmax(x::Ptr{bx_tensor}, axis::Cint)::Ptr{bx_tensor}
bx_attention(query, key, value, opts) = @ccall gc_safe=true libborax.bx_attention(query::Ptr{bx_tensor}, key::Ptr{bx_tensor}, value::Ptr{bx_tensor}, opts::Ptr{bx_attention_opts})::Ptr{bx_tensor}
bx_attention_weights(query, key, opts) = @ccall gc_safe=true libborax.bx_attention_weights(query::Ptr{bx_tensor}, key::Ptr{bx_tensor}, opts::Ptr{bx_attention_opts})::Ptr{bx_tensor}
bx_rotary(x, opts) = @ccall gc_safe=true libborax.bx_rotary(x::Ptr{bx_tensor}, opts::Ptr{bx_rotary_opts})::Ptr{bx_tensor}
bx_conv(x, weight, bias, opts) = @ccall gc_safe=true libborax.bx_conv(x::Ptr{bx_tensor}, weight::Ptr{bx_tensor}, bias::Ptr{bx_tensor}, opts::Ptr{bx_conv_opts})::Ptr{bx_tensor}
bx_conv_transpose(x, weight, bias, opts) = @ccall gc_safe=true libborax.bx_conv_transpose(x::Ptr{bx_tensor}, weight::Ptr{bx_tensor}, bias::Ptr{bx_tensor}, opts::Ptr{bx_conv_opts})::Ptr{bx_tensor}
bx_pad(x, low, high, opts) = @ccall gc_safe=true libborax.bx_pad(x::Ptr{bx_tensor}, low::bx_shape, high::bx_shape, opts::Ptr{bx_pad_opts})::Ptr{bx_tensor}
bx_unfold(x, window, opts) = @ccall gc_safe=true libborax.bx_unfold(x::Ptr{bx_tensor}, window::bx_shape, opts::Ptr{bx_unfold_opts})::Ptr{bx_tensor}
bx_fold(columns, size, window, opts) = @ccall gc_safe=true libborax.bx_fold(columns::Ptr{bx_tensor}, size::bx_shape, window::bx_shape, opts::Ptr{bx_unfold_opts})::Ptr{bx_tensor}
bx_window(kind, length, opts) = @ccall gc_safe=true libborax.bx_window(kind::bx_window_kind, length::Int64, opts::Ptr{bx_window_opts})::Ptr{bx_tensor}
bx_sliding_windows(x, axis, length, step) = @ccall gc_safe=true libborax.bx_sliding_windows(x::Ptr{bx_tensor}, axis::Cint, length::Int64, step::Int64)::Ptr{bx_tensor}
bx_stft(x, frame, opts) = @ccall gc_safe=true libborax.bx_stft(x::Ptr{bx_tensor}, frame::Int64, opts::Ptr{bx_stft_opts})::Ptr{bx_tensor}
bx_istft(spectra, frame, opts) = @ccall gc_safe=true libborax.bx_istft(spectra::Ptr{bx_tensor}, frame::Int64, opts::Ptr{bx_stft_opts})::Ptr{bx_tensor}
bx_spectrogram(x, frame, opts) = @ccall gc_safe=true libborax.bx_spectrogram(x::Ptr{bx_tensor}, frame::Int64, opts::Ptr{bx_stft_opts})::Ptr{bx_tensor}
bx_mel_filters(mels, frame, sample_rate, opts) = @ccall gc_safe=true libborax.bx_mel_filters(mels::Int64, frame::Int64, sample_rate::Cdouble, opts::Ptr{bx_mel_opts})::Ptr{bx_tensor}
bx_power_to_db(power, opts) = @ccall gc_safe=true libborax.bx_power_to_db(power::Ptr{bx_tensor}, opts::Ptr{bx_decibel_opts})::Ptr{bx_tensor}
bx_db_to_power(decibels, opts) = @ccall gc_safe=true libborax.bx_db_to_power(decibels::Ptr{bx_tensor}, opts::Ptr{bx_decibel_opts})::Ptr{bx_tensor}
bx_record(inputs) = @ccall gc_safe=true libborax.bx_record(inputs::bx_list)::Ptr{bx_tape}
bx_backward(tape, loss) = @ccall gc_safe=true libborax.bx_backward(tape::Ptr{bx_tape}, loss::Ptr{bx_tensor})::Ptr{bx_grads}
bx_pullback(tape, outputs, upstream, opts) = @ccall gc_safe=true libborax.bx_pullback(tape::Ptr{bx_tape}, outputs::bx_list, upstream::bx_list, opts::Ptr{bx_pullback_opts})::Ptr{bx_grads}
bx_tape_stop(tape) = @ccall gc_safe=true libborax.bx_tape_stop(tape::Ptr{bx_tape})::Cvoid
bx_tape_free(tape) = @ccall gc_safe=true libborax.bx_tape_free(tape::Ptr{bx_tape})::Cvoid
bx_grad(grads, input) = @ccall gc_safe=true libborax.bx_grad(grads::Ptr{bx_grads}, input::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_grads_reached(grads, input) = @ccall gc_safe=true libborax.bx_grads_reached(grads::Ptr{bx_grads}, input::Ptr{bx_tensor})::Bool
bx_grads_inputs(grads) = @ccall gc_safe=true libborax.bx_grads_inputs(grads::Ptr{bx_grads})::bx_list
bx_grads_values(grads) = @ccall gc_safe=true libborax.bx_grads_values(grads::Ptr{bx_grads})::bx_list
bx_grads_check(grads) = @ccall gc_safe=true libborax.bx_grads_check(grads::Ptr{bx_grads})::bx_status
bx_grads_new(inputs, values) = @ccall gc_safe=true libborax.bx_grads_new(inputs::bx_list, values::bx_list)::Ptr{bx_grads}
bx_grads_keep(grads) = @ccall gc_safe=true libborax.bx_grads_keep(grads::Ptr{bx_grads})::Ptr{bx_grads}
bx_grads_free(grads) = @ccall gc_safe=true libborax.bx_grads_free(grads::Ptr{bx_grads})::Cvoid
bx_jvp(f, context, inputs, tangents, outputs, output_tangents, output_count) = @ccall gc_safe=true libborax.bx_jvp(f::Ptr{Cvoid}, context::Ptr{Cvoid}, inputs::bx_list, tangents::bx_list, outputs::Ptr{Ptr{bx_tensor}}, output_tangents::Ptr{Ptr{bx_tensor}}, output_count::Csize_t)::bx_status
bx_vjp(f, context, inputs, upstream, outputs, grads) = @ccall gc_safe=true libborax.bx_vjp(f::Ptr{Cvoid}, context::Ptr{Cvoid}, inputs::bx_list, upstream::bx_list, outputs::Ptr{Ptr{bx_tensor}}, grads::Ptr{Ptr{bx_tensor}})::bx_status
bx_gradient(f, context, x) = @ccall gc_safe=true libborax.bx_gradient(f::Ptr{Cvoid}, context::Ptr{Cvoid}, x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_jacobian(f, context, x, opts) = @ccall gc_safe=true libborax.bx_jacobian(f::Ptr{Cvoid}, context::Ptr{Cvoid}, x::Ptr{bx_tensor}, opts::Ptr{bx_jacobian_opts})::Ptr{bx_tensor}
bx_hessian(f, context, x) = @ccall gc_safe=true libborax.bx_hessian(f::Ptr{Cvoid}, context::Ptr{Cvoid}, x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_check_gradients(f, context, inputs, output_count, opts) = @ccall gc_safe=true libborax.bx_check_gradients(f::Ptr{Cvoid}, context::Ptr{Cvoid}, inputs::bx_list, output_count::Csize_t, opts::Ptr{bx_check_gradients_opts})::bx_status
bx_checkpoint(f, context, inputs, outputs, output_count, opts) = @ccall gc_safe=true libborax.bx_checkpoint(f::Ptr{Cvoid}, context::Ptr{Cvoid}, inputs::bx_list, outputs::Ptr{Ptr{bx_tensor}}, output_count::Csize_t, opts::Ptr{bx_checkpoint_opts})::bx_status
bx_vmap(f, context, inputs, outputs, output_count, opts) = @ccall gc_safe=true libborax.bx_vmap(f::Ptr{Cvoid}, context::Ptr{Cvoid}, inputs::bx_list, outputs::Ptr{Ptr{bx_tensor}}, output_count::Csize_t, opts::Ptr{bx_vmap_opts})::bx_status
bx_per_sample_grads(f, context, batch, parameters, opts) = @ccall gc_safe=true libborax.bx_per_sample_grads(f::Ptr{Cvoid}, context::Ptr{Cvoid}, batch::bx_list, parameters::bx_list, opts::Ptr{bx_per_sample_grads_opts})::Ptr{bx_grads}
bx_mapslices(f, context, x, axes, opts) = @ccall gc_safe=true libborax.bx_mapslices(f::Ptr{Cvoid}, context::Ptr{Cvoid}, x::Ptr{bx_tensor}, axes::bx_axes, opts::Ptr{bx_mapslices_opts})::Ptr{bx_tensor}
bx_compile(f, context, output_count, opts) = @ccall gc_safe=true libborax.bx_compile(f::Ptr{Cvoid}, context::Ptr{Cvoid}, output_count::Csize_t, opts::Ptr{bx_compile_opts})::Ptr{bx_compiled}
bx_call(compiled, inputs, outputs) = @ccall gc_safe=true libborax.bx_call(compiled::Ptr{bx_compiled}, inputs::bx_list, outputs::Ptr{Ptr{bx_tensor}})::bx_status
bx_compiled_describe(compiled, info) = @ccall gc_safe=true libborax.bx_compiled_describe(compiled::Ptr{bx_compiled}, info::Ptr{bx_compiled_info})::bx_status
bx_compiled_print(compiled, stream) = @ccall gc_safe=true libborax.bx_compiled_print(compiled::Ptr{bx_compiled}, stream::Ptr{Cvoid})::bx_status
bx_compiled_free(compiled) = @ccall gc_safe=true libborax.bx_compiled_free(compiled::Ptr{bx_compiled})::Cvoid
bx_strings_count(strings) = @ccall gc_safe=true libborax.bx_strings_count(strings::Ptr{bx_strings})::Csize_t
bx_strings_at(strings, index) = @ccall gc_safe=true libborax.bx_strings_at(strings::Ptr{bx_strings}, index::Csize_t)::Ptr{Cchar}
bx_strings_free(strings) = @ccall gc_safe=true libborax.bx_strings_free(strings::Ptr{bx_strings})::Cvoid
bx_dict_new() = @ccall gc_safe=true libborax.bx_dict_new()::Ptr{bx_dict}
bx_dict_free(dict) = @ccall gc_safe=true libborax.bx_dict_free(dict::Ptr{bx_dict})::Cvoid
bx_dict_set(dict, name, value) = @ccall gc_safe=true libborax.bx_dict_set(dict::Ptr{bx_dict}, name::Cstring, value::Ptr{bx_tensor})::bx_status
bx_dict_get(dict, name) = @ccall gc_safe=true libborax.bx_dict_get(dict::Ptr{bx_dict}, name::Cstring)::Ptr{bx_tensor}
bx_dict_has(dict, name) = @ccall gc_safe=true libborax.bx_dict_has(dict::Ptr{bx_dict}, name::Cstring)::Bool
bx_dict_count(dict) = @ccall gc_safe=true libborax.bx_dict_count(dict::Ptr{bx_dict})::Csize_t
bx_dict_name(dict, index) = @ccall gc_safe=true libborax.bx_dict_name(dict::Ptr{bx_dict}, index::Csize_t)::Ptr{Cchar}
bx_dict_set_metadata(dict, key, value) = @ccall gc_safe=true libborax.bx_dict_set_metadata(dict::Ptr{bx_dict}, key::Cstring, value::Cstring)::bx_status
bx_dict_metadata(dict, key) = @ccall gc_safe=true libborax.bx_dict_metadata(dict::Ptr{bx_dict}, key::Cstring)::Ptr{Cchar}
bx_dict_metadata_count(dict) = @ccall gc_safe=true libborax.bx_dict_metadata_count(dict::Ptr{bx_dict})::Csize_t
bx_dict_metadata_key(dict, index) = @ccall gc_safe=true libborax.bx_dict_metadata_key(dict::Ptr{bx_dict}, index::Csize_t)::Ptr{Cchar}
bx_read_safetensors(path, opts) = @ccall gc_safe=true libborax.bx_read_safetensors(path::Cstring, opts::Ptr{bx_safetensors_opts})::Ptr{bx_dict}
bx_write_safetensors(path, dict, opts) = @ccall gc_safe=true libborax.bx_write_safetensors(path::Cstring, dict::Ptr{bx_dict}, opts::Ptr{bx_safetensors_opts})::bx_status
bx_read_weights(path, opts) = @ccall gc_safe=true libborax.bx_read_weights(path::Cstring, opts::Ptr{bx_weights_opts})::Ptr{bx_dict}
bx_read_npy(path, opts) = @ccall gc_safe=true libborax.bx_read_npy(path::Cstring, opts::Ptr{bx_npy_opts})::Ptr{bx_tensor}
bx_write_npy(path, x, opts) = @ccall gc_safe=true libborax.bx_write_npy(path::Cstring, x::Ptr{bx_tensor}, opts::Ptr{bx_npy_opts})::bx_status
bx_read_table(path, opts) = @ccall gc_safe=true libborax.bx_read_table(path::Cstring, opts::Ptr{bx_csv_opts})::Ptr{bx_table}
bx_table_free(table) = @ccall gc_safe=true libborax.bx_table_free(table::Ptr{bx_table})::Cvoid
bx_table_values(table) = @ccall gc_safe=true libborax.bx_table_values(table::Ptr{bx_table})::Ptr{bx_tensor}
bx_table_names(table) = @ccall gc_safe=true libborax.bx_table_names(table::Ptr{bx_table})::Ptr{bx_strings}
bx_table_classes(table, column) = @ccall gc_safe=true libborax.bx_table_classes(table::Ptr{bx_table}, column::Csize_t)::Ptr{bx_strings}
bx_read_csv(path, column_names, opts) = @ccall gc_safe=true libborax.bx_read_csv(path::Cstring, column_names::Ptr{Ptr{bx_strings}}, opts::Ptr{bx_csv_opts})::Ptr{bx_tensor}
bx_write_csv(path, x, column_names, opts) = @ccall gc_safe=true libborax.bx_write_csv(path::Cstring, x::Ptr{bx_tensor}, column_names::Ptr{Ptr{Cchar}}, opts::Ptr{bx_csv_opts})::bx_status
bx_read_idx(path, opts) = @ccall gc_safe=true libborax.bx_read_idx(path::Cstring, opts::Ptr{bx_idx_opts})::Ptr{bx_tensor}
bx_read_image(path, opts) = @ccall gc_safe=true libborax.bx_read_image(path::Cstring, opts::Ptr{bx_decode_image_opts})::Ptr{bx_tensor}
bx_decode_image(data, bytes, opts) = @ccall gc_safe=true libborax.bx_decode_image(data::Ptr{Cvoid}, bytes::Csize_t, opts::Ptr{bx_decode_image_opts})::Ptr{bx_tensor}
bx_write_image(path, image, opts) = @ccall gc_safe=true libborax.bx_write_image(path::Cstring, image::Ptr{bx_tensor}, opts::Ptr{bx_encode_image_opts})::bx_status
bx_encode_image(image, opts) = @ccall gc_safe=true libborax.bx_encode_image(image::Ptr{bx_tensor}, opts::Ptr{bx_encode_image_opts})::Ptr{bx_tensor}
bx_list_images(folder, opts) = @ccall gc_safe=true libborax.bx_list_images(folder::Cstring, opts::Ptr{bx_list_images_opts})::Ptr{bx_strings}
bx_resize_image(image, height, width, opts) = @ccall gc_safe=true libborax.bx_resize_image(image::Ptr{bx_tensor}, height::Int64, width::Int64, opts::Ptr{bx_resize_image_opts})::Ptr{bx_tensor}
bx_preprocess(image, opts) = @ccall gc_safe=true libborax.bx_preprocess(image::Ptr{bx_tensor}, opts::Ptr{bx_preprocess_opts})::Ptr{bx_tensor}
bx_read_preprocessed(path, opts) = @ccall gc_safe=true libborax.bx_read_preprocessed(path::Cstring, opts::Ptr{bx_preprocess_opts})::Ptr{bx_tensor}
bx_preprocess_frames(frames, format, opts) = @ccall gc_safe=true libborax.bx_preprocess_frames(frames::Ptr{bx_tensor}, format::bx_pixel_format, opts::Ptr{bx_preprocess_opts})::Ptr{bx_tensor}
bx_preprocess_geometry(height, width, opts, geometry) = @ccall gc_safe=true libborax.bx_preprocess_geometry(height::Int64, width::Int64, opts::Ptr{bx_preprocess_opts}, geometry::Ptr{bx_image_geometry})::bx_status
bx_boxes_to_image(boxes, geometry) = @ccall gc_safe=true libborax.bx_boxes_to_image(boxes::Ptr{bx_tensor}, geometry::Ptr{bx_image_geometry})::Ptr{bx_tensor}
bx_maps_to_image(maps, geometry) = @ccall gc_safe=true libborax.bx_maps_to_image(maps::Ptr{bx_tensor}, geometry::Ptr{bx_image_geometry})::Ptr{bx_tensor}
bx_dataset_from_tensors(fields, opts) = @ccall gc_safe=true libborax.bx_dataset_from_tensors(fields::bx_list, opts::Ptr{bx_dataset_tensors_opts})::Ptr{bx_dataset}
bx_dataset_from_csv(path, opts) = @ccall gc_safe=true libborax.bx_dataset_from_csv(path::Cstring, opts::Ptr{bx_dataset_csv_opts})::Ptr{bx_dataset}
bx_dataset_from_callback(count, field_count, function_, opts) = @ccall gc_safe=true libborax.bx_dataset_from_callback(count::Int64, field_count::Csize_t, function_::Ptr{Cvoid}, opts::Ptr{bx_dataset_callback_opts})::Ptr{bx_dataset}
bx_dataset_from_folder(path, opts) = @ccall gc_safe=true libborax.bx_dataset_from_folder(path::Cstring, opts::Ptr{bx_dataset_images_opts})::Ptr{bx_dataset}
bx_dataset_from_idx(images, labels, opts) = @ccall gc_safe=true libborax.bx_dataset_from_idx(images::Cstring, labels::Cstring, opts::Ptr{bx_dataset_images_opts})::Ptr{bx_dataset}
bx_dataset_layout(folder, layout) = @ccall gc_safe=true libborax.bx_dataset_layout(folder::Cstring, layout::Ptr{bx_data_layout})::bx_status
bx_dataset_open(folder, training, held_out, opts) = @ccall gc_safe=true libborax.bx_dataset_open(folder::Cstring, training::Ptr{Ptr{bx_dataset}}, held_out::Ptr{Ptr{bx_dataset}}, opts::Ptr{bx_dataset_images_opts})::bx_status
bx_dataset_subset(dataset, indices, count) = @ccall gc_safe=true libborax.bx_dataset_subset(dataset::Ptr{bx_dataset}, indices::Ptr{Int64}, count::Int64)::Ptr{bx_dataset}
bx_dataset_split(dataset, fraction, training, held_out, opts) = @ccall gc_safe=true libborax.bx_dataset_split(dataset::Ptr{bx_dataset}, fraction::Cdouble, training::Ptr{Ptr{bx_dataset}}, held_out::Ptr{Ptr{bx_dataset}}, opts::Ptr{bx_dataset_split_opts})::bx_status
bx_dataset_fold(dataset, fold, folds, training, held_out, opts) = @ccall gc_safe=true libborax.bx_dataset_fold(dataset::Ptr{bx_dataset}, fold::Int64, folds::Int64, training::Ptr{Ptr{bx_dataset}}, held_out::Ptr{Ptr{bx_dataset}}, opts::Ptr{bx_dataset_split_opts})::bx_status
bx_dataset_save_split(part, path) = @ccall gc_safe=true libborax.bx_dataset_save_split(part::Ptr{bx_dataset}, path::Cstring)::bx_status
bx_dataset_count(dataset) = @ccall gc_safe=true libborax.bx_dataset_count(dataset::Ptr{bx_dataset})::Int64
bx_dataset_field_count(dataset) = @ccall gc_safe=true libborax.bx_dataset_field_count(dataset::Ptr{bx_dataset})::Csize_t
bx_dataset_targets(dataset) = @ccall gc_safe=true libborax.bx_dataset_targets(dataset::Ptr{bx_dataset})::bx_targets
bx_dataset_class_count(dataset) = @ccall gc_safe=true libborax.bx_dataset_class_count(dataset::Ptr{bx_dataset})::Int64
bx_dataset_class_name(dataset, label) = @ccall gc_safe=true libborax.bx_dataset_class_name(dataset::Ptr{bx_dataset}, label::Int64)::Ptr{Cchar}
bx_dataset_label(dataset, index) = @ccall gc_safe=true libborax.bx_dataset_label(dataset::Ptr{bx_dataset}, index::Int64)::Int64
bx_dataset_file(dataset, index) = @ccall gc_safe=true libborax.bx_dataset_file(dataset::Ptr{bx_dataset}, index::Int64)::Ptr{Cchar}
bx_dataset_folder(dataset) = @ccall gc_safe=true libborax.bx_dataset_folder(dataset::Ptr{bx_dataset})::Ptr{Cchar}
bx_dataset_values(dataset, index) = @ccall gc_safe=true libborax.bx_dataset_values(dataset::Ptr{bx_dataset}, index::Int64)::Ptr{Cdouble}
bx_dataset_boxes(dataset, index, count) = @ccall gc_safe=true libborax.bx_dataset_boxes(dataset::Ptr{bx_dataset}, index::Int64, count::Ptr{Int64})::Ptr{bx_box}
bx_dataset_mask(dataset, index) = @ccall gc_safe=true libborax.bx_dataset_mask(dataset::Ptr{bx_dataset}, index::Int64)::Ptr{bx_tensor}
bx_dataset_geometry(dataset, index, preprocess, geometry) = @ccall gc_safe=true libborax.bx_dataset_geometry(dataset::Ptr{bx_dataset}, index::Int64, preprocess::Ptr{bx_preprocess_opts}, geometry::Ptr{bx_image_geometry})::bx_status
bx_dataset_describe(dataset, info) = @ccall gc_safe=true libborax.bx_dataset_describe(dataset::Ptr{bx_dataset}, info::Ptr{bx_dataset_info})::bx_status
bx_dataset_get(dataset, index, fields) = @ccall gc_safe=true libborax.bx_dataset_get(dataset::Ptr{bx_dataset}, index::Int64, fields::Ptr{Ptr{bx_tensor}})::bx_status
bx_dataset_free(dataset) = @ccall gc_safe=true libborax.bx_dataset_free(dataset::Ptr{bx_dataset})::Cvoid
bx_loader_new(dataset, opts) = @ccall gc_safe=true libborax.bx_loader_new(dataset::Ptr{bx_dataset}, opts::Ptr{bx_loader_opts})::Ptr{bx_loader}
bx_loader_batch_count(loader) = @ccall gc_safe=true libborax.bx_loader_batch_count(loader::Ptr{bx_loader})::Int64
bx_loader_next(loader, fields) = @ccall gc_safe=true libborax.bx_loader_next(loader::Ptr{bx_loader}, fields::Ptr{Ptr{bx_tensor}})::bx_status
bx_loader_position(loader) = @ccall gc_safe=true libborax.bx_loader_position(loader::Ptr{bx_loader})::Int64
bx_loader_seek(loader, position) = @ccall gc_safe=true libborax.bx_loader_seek(loader::Ptr{bx_loader}, position::Int64)::bx_status
bx_loader_free(loader) = @ccall gc_safe=true libborax.bx_loader_free(loader::Ptr{bx_loader})::Cvoid
bx_image_stream_new(paths, count, opts) = @ccall gc_safe=true libborax.bx_image_stream_new(paths::Ptr{Ptr{Cchar}}, count::Int64, opts::Ptr{bx_image_stream_opts})::Ptr{bx_image_stream}
bx_image_stream_next(stream, images, count) = @ccall gc_safe=true libborax.bx_image_stream_next(stream::Ptr{bx_image_stream}, images::Ptr{Ptr{bx_tensor}}, count::Ptr{Int64})::bx_status
bx_image_stream_error(stream, row) = @ccall gc_safe=true libborax.bx_image_stream_error(stream::Ptr{bx_image_stream}, row::Int64)::Ptr{Cchar}
bx_image_stream_geometry(stream, row, geometry) = @ccall gc_safe=true libborax.bx_image_stream_geometry(stream::Ptr{bx_image_stream}, row::Int64, geometry::Ptr{bx_image_geometry})::bx_status
bx_image_stream_free(stream) = @ccall gc_safe=true libborax.bx_image_stream_free(stream::Ptr{bx_image_stream})::Cvoid
bx_initialize(generator, shape, dtype, opts) = @ccall gc_safe=true libborax.bx_initialize(generator::Ptr{bx_tensor}, shape::bx_shape, dtype::bx_dtype, opts::Ptr{bx_init_opts})::Ptr{bx_tensor}
bx_module_check(module_) = @ccall gc_safe=true libborax.bx_module_check(module_::Ptr{bx_module})::bx_status
bx_module_share(module_) = @ccall gc_safe=true libborax.bx_module_share(module_::Ptr{bx_module})::Ptr{bx_module}
bx_module_free(module_) = @ccall gc_safe=true libborax.bx_module_free(module_::Ptr{bx_module})::Cvoid
bx_forward(module_, x) = @ccall gc_safe=true libborax.bx_forward(module_::Ptr{bx_module}, x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_forward_many(module_, inputs, outputs, count) = @ccall gc_safe=true libborax.bx_forward_many(module_::Ptr{bx_module}, inputs::bx_list, outputs::Ptr{Ptr{bx_tensor}}, count::Csize_t)::bx_status
bx_module_function(inputs, outputs, module_) = @ccall gc_safe=true libborax.bx_module_function(inputs::bx_list, outputs::Ptr{Ptr{bx_tensor}}, module_::Ptr{Cvoid})::Cvoid
bx_module_init(module_, seed) = @ccall gc_safe=true libborax.bx_module_init(module_::Ptr{bx_module}, seed::UInt64)::bx_status
bx_module_to_device(module_, device) = @ccall gc_safe=true libborax.bx_module_to_device(module_::Ptr{bx_module}, device::bx_device)::bx_status
bx_module_to_dtype(module_, dtype) = @ccall gc_safe=true libborax.bx_module_to_dtype(module_::Ptr{bx_module}, dtype::bx_dtype)::bx_status
bx_module_set_mode(module_, mode) = @ccall gc_safe=true libborax.bx_module_set_mode(module_::Ptr{bx_module}, mode::bx_mode)::bx_status
bx_module_mode(module_) = @ccall gc_safe=true libborax.bx_module_mode(module_::Ptr{bx_module})::bx_mode
bx_module_set_frozen(module_, frozen) = @ccall gc_safe=true libborax.bx_module_set_frozen(module_::Ptr{bx_module}, frozen::Bool)::bx_status
bx_module_variables(module_, roles) = @ccall gc_safe=true libborax.bx_module_variables(module_::Ptr{bx_module}, roles::Cuint)::bx_list
bx_module_paths(module_, roles) = @ccall gc_safe=true libborax.bx_module_paths(module_::Ptr{bx_module}, roles::Cuint)::Ptr{Ptr{Cchar}}
bx_module_parameters(module_) = @ccall gc_safe=true libborax.bx_module_parameters(module_::Ptr{bx_module})::bx_list
bx_module_parameter_count(module_) = @ccall gc_safe=true libborax.bx_module_parameter_count(module_::Ptr{bx_module})::Int64
bx_module_store(module_, dict, opts) = @ccall gc_safe=true libborax.bx_module_store(module_::Ptr{bx_module}, dict::Ptr{bx_dict}, opts::Ptr{bx_module_state_opts})::bx_status
bx_module_restore(module_, dict, opts) = @ccall gc_safe=true libborax.bx_module_restore(module_::Ptr{bx_module}, dict::Ptr{bx_dict}, opts::Ptr{bx_module_state_opts})::bx_status
bx_module_save(module_, path, opts) = @ccall gc_safe=true libborax.bx_module_save(module_::Ptr{bx_module}, path::Cstring, opts::Ptr{bx_module_state_opts})::bx_status
bx_module_load(module_, path, opts) = @ccall gc_safe=true libborax.bx_module_load(module_::Ptr{bx_module}, path::Cstring, opts::Ptr{bx_module_state_opts})::bx_status
bx_module_trace(module_, inputs, report, context) = @ccall gc_safe=true libborax.bx_module_trace(module_::Ptr{bx_module}, inputs::bx_list, report::Ptr{Cvoid}, context::Ptr{Cvoid})::bx_status
bx_module_summary(module_, inputs, stream, opts) = @ccall gc_safe=true libborax.bx_module_summary(module_::Ptr{bx_module}, inputs::bx_list, stream::Ptr{Cvoid}, opts::Ptr{bx_module_summary_opts})::bx_status
bx_module_kind(module_) = @ccall gc_safe=true libborax.bx_module_kind(module_::Ptr{bx_module})::Ptr{Cchar}
bx_module_child(module_, path) = @ccall gc_safe=true libborax.bx_module_child(module_::Ptr{bx_module}, path::Cstring)::Ptr{bx_module}
bx_module_variable(module_, path) = @ccall gc_safe=true libborax.bx_module_variable(module_::Ptr{bx_module}, path::Cstring)::Ptr{bx_tensor}
bx_module_child_count(module_) = @ccall gc_safe=true libborax.bx_module_child_count(module_::Ptr{bx_module})::Csize_t
bx_module_child_at(module_, index) = @ccall gc_safe=true libborax.bx_module_child_at(module_::Ptr{bx_module}, index::Csize_t)::Ptr{bx_module}
bx_module_child_name(module_, index) = @ccall gc_safe=true libborax.bx_module_child_name(module_::Ptr{bx_module}, index::Csize_t)::Ptr{Cchar}
bx_module_input_count(module_) = @ccall gc_safe=true libborax.bx_module_input_count(module_::Ptr{bx_module})::Csize_t
bx_module_input_name(module_, index) = @ccall gc_safe=true libborax.bx_module_input_name(module_::Ptr{bx_module}, index::Csize_t)::Ptr{Cchar}
bx_module_output_count(module_) = @ccall gc_safe=true libborax.bx_module_output_count(module_::Ptr{bx_module})::Csize_t
bx_module_new(kind, opts) = @ccall gc_safe=true libborax.bx_module_new(kind::Cstring, opts::Ptr{bx_module_opts})::Ptr{bx_module}
bx_module_config(self) = @ccall gc_safe=true libborax.bx_module_config(self::Ptr{bx_module})::Ptr{Cvoid}
bx_module_fail(self, status, message) = @ccall gc_safe=true libborax.bx_module_fail(self::Ptr{bx_module}, status::bx_status, message::Cstring)::Ptr{bx_module}
bx_module_add(self, name, child) = @ccall gc_safe=true libborax.bx_module_add(self::Ptr{bx_module}, name::Cstring, child::Ptr{bx_module})::Ptr{bx_module}
bx_named(name, module_) = @ccall gc_safe=true libborax.bx_named(name::Cstring, module_::Ptr{bx_module})::Ptr{bx_module}
bx_module_declare(self, name, shape, opts) = @ccall gc_safe=true libborax.bx_module_declare(self::Ptr{bx_module}, name::Cstring, shape::bx_shape, opts::Ptr{bx_module_declare_opts})::Ptr{bx_tensor}
bx_module_declare_generator(self, name) = @ccall gc_safe=true libborax.bx_module_declare_generator(self::Ptr{bx_module}, name::Cstring)::Ptr{bx_tensor}
bx_module_register(self, name, value, role) = @ccall gc_safe=true libborax.bx_module_register(self::Ptr{bx_module}, name::Cstring, value::Ptr{bx_tensor}, role::bx_role)::Ptr{bx_tensor}
bx_module_replace(module_, path, child) = @ccall gc_safe=true libborax.bx_module_replace(module_::Ptr{bx_module}, path::Cstring, child::Ptr{bx_module})::bx_status
bx_module_tie(module_, path, variable) = @ccall gc_safe=true libborax.bx_module_tie(module_::Ptr{bx_module}, path::Cstring, variable::Ptr{bx_tensor})::bx_status
bx_module_set_init(module_, kind, path, init) = @ccall gc_safe=true libborax.bx_module_set_init(module_::Ptr{bx_module}, kind::Cstring, path::Cstring, init::Ptr{bx_init_opts})::bx_status
bx_schedule_factor(step, opts) = @ccall gc_safe=true libborax.bx_schedule_factor(step::Ptr{bx_tensor}, opts::Ptr{bx_schedule_opts})::Ptr{bx_tensor}
bx_plateau_new(opts) = @ccall gc_safe=true libborax.bx_plateau_new(opts::Ptr{bx_plateau_opts})::Ptr{bx_plateau}
bx_plateau_reached(plateau, result) = @ccall gc_safe=true libborax.bx_plateau_reached(plateau::Ptr{bx_plateau}, result::Cdouble)::Bool
bx_plateau_state(plateau) = @ccall gc_safe=true libborax.bx_plateau_state(plateau::Ptr{bx_plateau})::Ptr{bx_tensor}
bx_plateau_free(plateau) = @ccall gc_safe=true libborax.bx_plateau_free(plateau::Ptr{bx_plateau})::Cvoid
bx_optimizer_new(rule, parameters, opts) = @ccall gc_safe=true libborax.bx_optimizer_new(rule::bx_rule, parameters::bx_list, opts::Ptr{bx_optimizer_opts})::Ptr{bx_optimizer}
bx_optimizer_free(optimizer) = @ccall gc_safe=true libborax.bx_optimizer_free(optimizer::Ptr{bx_optimizer})::Cvoid
bx_optimizer_step(optimizer, grads) = @ccall gc_safe=true libborax.bx_optimizer_step(optimizer::Ptr{bx_optimizer}, grads::Ptr{bx_grads})::bx_status
bx_optimizer_scale_loss(optimizer, loss) = @ccall gc_safe=true libborax.bx_optimizer_scale_loss(optimizer::Ptr{bx_optimizer}, loss::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_optimizer_swap_average(optimizer) = @ccall gc_safe=true libborax.bx_optimizer_swap_average(optimizer::Ptr{bx_optimizer})::bx_status
bx_optimizer_add_group(optimizer, parameters, opts) = @ccall gc_safe=true libborax.bx_optimizer_add_group(optimizer::Ptr{bx_optimizer}, parameters::bx_list, opts::Ptr{bx_optimizer_group_opts})::bx_status
bx_optimizer_group_count(optimizer) = @ccall gc_safe=true libborax.bx_optimizer_group_count(optimizer::Ptr{bx_optimizer})::Csize_t
bx_optimizer_lr(optimizer, group) = @ccall gc_safe=true libborax.bx_optimizer_lr(optimizer::Ptr{bx_optimizer}, group::Csize_t)::Cdouble
bx_optimizer_set_lr(optimizer, group, lr) = @ccall gc_safe=true libborax.bx_optimizer_set_lr(optimizer::Ptr{bx_optimizer}, group::Csize_t, lr::Cdouble)::bx_status
bx_optimizer_store(optimizer, dict, opts) = @ccall gc_safe=true libborax.bx_optimizer_store(optimizer::Ptr{bx_optimizer}, dict::Ptr{bx_dict}, opts::Ptr{bx_optimizer_state_opts})::bx_status
bx_optimizer_restore(optimizer, dict, opts) = @ccall gc_safe=true libborax.bx_optimizer_restore(optimizer::Ptr{bx_optimizer}, dict::Ptr{bx_dict}, opts::Ptr{bx_optimizer_state_opts})::bx_status
bx_profile_begin(opts) = @ccall gc_safe=true libborax.bx_profile_begin(opts::Ptr{bx_profile_opts})::Ptr{bx_profile}
bx_profile_end(profile) = @ccall gc_safe=true libborax.bx_profile_end(profile::Ptr{bx_profile})::Cvoid
bx_profile_count(profile) = @ccall gc_safe=true libborax.bx_profile_count(profile::Ptr{bx_profile})::Csize_t
bx_profile_at(profile, index, entry) = @ccall gc_safe=true libborax.bx_profile_at(profile::Ptr{bx_profile}, index::Csize_t, entry::Ptr{bx_profile_entry})::bx_status
bx_profile_print(profile, stream) = @ccall gc_safe=true libborax.bx_profile_print(profile::Ptr{bx_profile}, stream::Ptr{Cvoid})::bx_status
bx_profile_free(profile) = @ccall gc_safe=true libborax.bx_profile_free(profile::Ptr{bx_profile})::Cvoid
bx_tape_keep(tape) = @ccall gc_safe=true libborax.bx_tape_keep(tape::Ptr{bx_tape})::Ptr{bx_tape}
bx_print_to_string(x, opts) = @ccall gc_safe=true libborax.bx_print_to_string(x::Ptr{bx_tensor}, opts::Ptr{bx_print_opts})::Ptr{bx_string}
bx_compiled_print_to_string(compiled) = @ccall gc_safe=true libborax.bx_compiled_print_to_string(compiled::Ptr{bx_compiled})::Ptr{bx_string}
bx_profile_print_to_string(profile) = @ccall gc_safe=true libborax.bx_profile_print_to_string(profile::Ptr{bx_profile})::Ptr{bx_string}
bx_module_summary_to_string(module_, inputs, opts) = @ccall gc_safe=true libborax.bx_module_summary_to_string(module_::Ptr{bx_module}, inputs::bx_list, opts::Ptr{bx_module_summary_opts})::Ptr{bx_string}
bx_string_text(string) = @ccall gc_safe=true libborax.bx_string_text(string::Ptr{bx_string})::Ptr{Cchar}
bx_string_free(string) = @ccall gc_safe=true libborax.bx_string_free(string::Ptr{bx_string})::Cvoid
bx_compiled_on_free(compiled, release, context) = @ccall gc_safe=true libborax.bx_compiled_on_free(compiled::Ptr{bx_compiled}, release::Ptr{Cvoid}, context::Ptr{Cvoid})::bx_status
bx_module_on_free(module_, release, context) = @ccall gc_safe=true libborax.bx_module_on_free(module_::Ptr{bx_module}, release::Ptr{Cvoid}, context::Ptr{Cvoid})::bx_status
bx_optimizer_on_free(optimizer, release, context) = @ccall gc_safe=true libborax.bx_optimizer_on_free(optimizer::Ptr{bx_optimizer}, release::Ptr{Cvoid}, context::Ptr{Cvoid})::bx_status
bx_dataset_on_free(dataset, release, context) = @ccall gc_safe=true libborax.bx_dataset_on_free(dataset::Ptr{bx_dataset}, release::Ptr{Cvoid}, context::Ptr{Cvoid})::bx_status
bx_ctc(scores, targets, opts) = @ccall gc_safe=true libborax.bx_ctc(scores::Ptr{bx_tensor}, targets::Ptr{bx_tensor}, opts::Ptr{bx_ctc_opts})::Ptr{bx_tensor}
bx_mae_loss(prediction, target, opts) = @ccall gc_safe=true libborax.bx_mae_loss(prediction::Ptr{bx_tensor}, target::Ptr{bx_tensor}, opts::Ptr{bx_loss_opts})::Ptr{bx_tensor}
bx_mse_loss(prediction, target, opts) = @ccall gc_safe=true libborax.bx_mse_loss(prediction::Ptr{bx_tensor}, target::Ptr{bx_tensor}, opts::Ptr{bx_loss_opts})::Ptr{bx_tensor}
bx_msle_loss(prediction, target, opts) = @ccall gc_safe=true libborax.bx_msle_loss(prediction::Ptr{bx_tensor}, target::Ptr{bx_tensor}, opts::Ptr{bx_loss_opts})::Ptr{bx_tensor}
bx_huber_loss(prediction, target, delta, opts) = @ccall gc_safe=true libborax.bx_huber_loss(prediction::Ptr{bx_tensor}, target::Ptr{bx_tensor}, delta::Cdouble, opts::Ptr{bx_loss_opts})::Ptr{bx_tensor}
bx_poisson_loss(prediction, target, opts) = @ccall gc_safe=true libborax.bx_poisson_loss(prediction::Ptr{bx_tensor}, target::Ptr{bx_tensor}, opts::Ptr{bx_loss_opts})::Ptr{bx_tensor}
bx_cross_entropy(prediction, target, opts) = @ccall gc_safe=true libborax.bx_cross_entropy(prediction::Ptr{bx_tensor}, target::Ptr{bx_tensor}, opts::Ptr{bx_loss_opts})::Ptr{bx_tensor}
bx_focal_loss(prediction, target, gamma, opts) = @ccall gc_safe=true libborax.bx_focal_loss(prediction::Ptr{bx_tensor}, target::Ptr{bx_tensor}, gamma::Cdouble, opts::Ptr{bx_loss_opts})::Ptr{bx_tensor}
bx_kl_loss(prediction, target, opts) = @ccall gc_safe=true libborax.bx_kl_loss(prediction::Ptr{bx_tensor}, target::Ptr{bx_tensor}, opts::Ptr{bx_loss_opts})::Ptr{bx_tensor}
bx_ctc_loss(scores, targets, ctc, opts) = @ccall gc_safe=true libborax.bx_ctc_loss(scores::Ptr{bx_tensor}, targets::Ptr{bx_tensor}, ctc::Ptr{bx_ctc_opts}, opts::Ptr{bx_loss_opts})::Ptr{bx_tensor}
bx_binary_cross_entropy(prediction, target, opts) = @ccall gc_safe=true libborax.bx_binary_cross_entropy(prediction::Ptr{bx_tensor}, target::Ptr{bx_tensor}, opts::Ptr{bx_loss_opts})::Ptr{bx_tensor}
bx_binary_focal_loss(prediction, target, gamma, opts) = @ccall gc_safe=true libborax.bx_binary_focal_loss(prediction::Ptr{bx_tensor}, target::Ptr{bx_tensor}, gamma::Cdouble, opts::Ptr{bx_loss_opts})::Ptr{bx_tensor}
bx_hinge_loss(prediction, target, opts) = @ccall gc_safe=true libborax.bx_hinge_loss(prediction::Ptr{bx_tensor}, target::Ptr{bx_tensor}, opts::Ptr{bx_loss_opts})::Ptr{bx_tensor}
bx_squared_hinge_loss(prediction, target, opts) = @ccall gc_safe=true libborax.bx_squared_hinge_loss(prediction::Ptr{bx_tensor}, target::Ptr{bx_tensor}, opts::Ptr{bx_loss_opts})::Ptr{bx_tensor}
bx_contrastive_loss(distance, target, margin, opts) = @ccall gc_safe=true libborax.bx_contrastive_loss(distance::Ptr{bx_tensor}, target::Ptr{bx_tensor}, margin::Cdouble, opts::Ptr{bx_loss_opts})::Ptr{bx_tensor}
bx_dice_loss(prediction, target, smooth, opts) = @ccall gc_safe=true libborax.bx_dice_loss(prediction::Ptr{bx_tensor}, target::Ptr{bx_tensor}, smooth::Cdouble, opts::Ptr{bx_loss_opts})::Ptr{bx_tensor}
bx_tversky_loss(prediction, target, beta, opts) = @ccall gc_safe=true libborax.bx_tversky_loss(prediction::Ptr{bx_tensor}, target::Ptr{bx_tensor}, beta::Cdouble, opts::Ptr{bx_loss_opts})::Ptr{bx_tensor}
bx_box_iou(a, b) = @ccall gc_safe=true libborax.bx_box_iou(a::Ptr{bx_tensor}, b::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_nms(boxes, scores, threshold, opts) = @ccall gc_safe=true libborax.bx_nms(boxes::Ptr{bx_tensor}, scores::Ptr{bx_tensor}, threshold::Cdouble, opts::Ptr{bx_nms_opts})::Ptr{bx_tensor}
bx_roi_align(x, boxes, images, size, opts) = @ccall gc_safe=true libborax.bx_roi_align(x::Ptr{bx_tensor}, boxes::Ptr{bx_tensor}, images::Ptr{bx_tensor}, size::bx_shape, opts::Ptr{bx_roi_align_opts})::Ptr{bx_tensor}
bx_iou_loss(prediction, target, opts) = @ccall gc_safe=true libborax.bx_iou_loss(prediction::Ptr{bx_tensor}, target::Ptr{bx_tensor}, opts::Ptr{bx_loss_opts})::Ptr{bx_tensor}
bx_giou_loss(prediction, target, opts) = @ccall gc_safe=true libborax.bx_giou_loss(prediction::Ptr{bx_tensor}, target::Ptr{bx_tensor}, opts::Ptr{bx_loss_opts})::Ptr{bx_tensor}
bx_diou_loss(prediction, target, opts) = @ccall gc_safe=true libborax.bx_diou_loss(prediction::Ptr{bx_tensor}, target::Ptr{bx_tensor}, opts::Ptr{bx_loss_opts})::Ptr{bx_tensor}
bx_ciou_loss(prediction, target, opts) = @ccall gc_safe=true libborax.bx_ciou_loss(prediction::Ptr{bx_tensor}, target::Ptr{bx_tensor}, opts::Ptr{bx_loss_opts})::Ptr{bx_tensor}
bx_complex(real, imaginary) = @ccall gc_safe=true libborax.bx_complex(real::Ptr{bx_tensor}, imaginary::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_polar(magnitude, angle) = @ccall gc_safe=true libborax.bx_polar(magnitude::Ptr{bx_tensor}, angle::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_real(z) = @ccall gc_safe=true libborax.bx_real(z::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_imag(z) = @ccall gc_safe=true libborax.bx_imag(z::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_conj(z) = @ccall gc_safe=true libborax.bx_conj(z::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_angle(z) = @ccall gc_safe=true libborax.bx_angle(z::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_context_new(opts) = @ccall gc_safe=true libborax.bx_context_new(opts::Ptr{bx_context_opts})::Ptr{bx_context}
bx_context_enter(context) = @ccall gc_safe=true libborax.bx_context_enter(context::Ptr{bx_context})::bx_status
bx_context_leave(context) = @ccall gc_safe=true libborax.bx_context_leave(context::Ptr{bx_context})::bx_status
bx_context_free(context) = @ccall gc_safe=true libborax.bx_context_free(context::Ptr{bx_context})::bx_status
bx_set_memory_hook(hook, context) = @ccall gc_safe=true libborax.bx_set_memory_hook(hook::Ptr{Cvoid}, context::Ptr{Cvoid})::Cvoid
bx_scan(f, context, carried, scanned, outputs, output_count, opts) = @ccall gc_safe=true libborax.bx_scan(f::Ptr{Cvoid}, context::Ptr{Cvoid}, carried::bx_list, scanned::bx_list, outputs::Ptr{Ptr{bx_tensor}}, output_count::Csize_t, opts::Ptr{bx_scan_opts})::bx_status
bx_while(holds, f, context, carried, outputs, opts) = @ccall gc_safe=true libborax.bx_while(holds::Ptr{Cvoid}, f::Ptr{Cvoid}, context::Ptr{Cvoid}, carried::bx_list, outputs::Ptr{Ptr{bx_tensor}}, opts::Ptr{bx_while_opts})::bx_status
bx_cond(predicate, if_true, if_false, context, inputs, outputs, output_count) = @ccall gc_safe=true libborax.bx_cond(predicate::Ptr{bx_tensor}, if_true::Ptr{Cvoid}, if_false::Ptr{Cvoid}, context::Ptr{Cvoid}, inputs::bx_list, outputs::Ptr{Ptr{bx_tensor}}, output_count::Csize_t)::bx_status
bx_cuda_compile(source, name, opts) = @ccall gc_safe=true libborax.bx_cuda_compile(source::Cstring, name::Cstring, opts::Ptr{bx_cuda_compile_opts})::Ptr{bx_cuda_kernel}
bx_cuda_launch(kernel, device, arguments, opts) = @ccall gc_safe=true libborax.bx_cuda_launch(kernel::Ptr{bx_cuda_kernel}, device::bx_device, arguments::Ptr{Ptr{Cvoid}}, opts::Ptr{bx_cuda_launch_opts})::bx_status
bx_cuda_kernel_free(kernel) = @ccall gc_safe=true libborax.bx_cuda_kernel_free(kernel::Ptr{bx_cuda_kernel})::Cvoid
bx_op_new(name, opts) = @ccall gc_safe=true libborax.bx_op_new(name::Cstring, opts::Ptr{bx_op_opts})::Ptr{bx_op}
bx_op_apply(op, attrs, inputs, outputs) = @ccall gc_safe=true libborax.bx_op_apply(op::Ptr{bx_op}, attrs::Ptr{Cvoid}, inputs::bx_list, outputs::Ptr{Ptr{bx_tensor}})::bx_status
bx_op_free(op) = @ccall gc_safe=true libborax.bx_op_free(op::Ptr{bx_op})::Cvoid
bx_dist_join(opts) = @ccall gc_safe=true libborax.bx_dist_join(opts::Ptr{bx_dist_opts})::Ptr{bx_dist}
bx_dist_split(group, color) = @ccall gc_safe=true libborax.bx_dist_split(group::Ptr{bx_dist}, color::Cint)::Ptr{bx_dist}
bx_dist_leave(group) = @ccall gc_safe=true libborax.bx_dist_leave(group::Ptr{bx_dist})::bx_status
bx_dist_abandon(group) = @ccall gc_safe=true libborax.bx_dist_abandon(group::Ptr{bx_dist})::Cvoid
bx_dist_rank(group) = @ccall gc_safe=true libborax.bx_dist_rank(group::Ptr{bx_dist})::Cint
bx_dist_size(group) = @ccall gc_safe=true libborax.bx_dist_size(group::Ptr{bx_dist})::Cint
bx_dist_local_rank(group) = @ccall gc_safe=true libborax.bx_dist_local_rank(group::Ptr{bx_dist})::Cint
bx_dist_device(group) = @ccall gc_safe=true libborax.bx_dist_device(group::Ptr{bx_dist})::bx_device
bx_dist_all_reduce(group, x, reduction) = @ccall gc_safe=true libborax.bx_dist_all_reduce(group::Ptr{bx_dist}, x::Ptr{bx_tensor}, reduction::bx_dist_reduction)::Ptr{bx_tensor}
bx_dist_broadcast(group, x, root) = @ccall gc_safe=true libborax.bx_dist_broadcast(group::Ptr{bx_dist}, x::Ptr{bx_tensor}, root::Cint)::Ptr{bx_tensor}
bx_dist_all_gather(group, x) = @ccall gc_safe=true libborax.bx_dist_all_gather(group::Ptr{bx_dist}, x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_dist_concat(group, x) = @ccall gc_safe=true libborax.bx_dist_concat(group::Ptr{bx_dist}, x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_dist_barrier(group) = @ccall gc_safe=true libborax.bx_dist_barrier(group::Ptr{bx_dist})::bx_status
bx_dist_share_module(group, module_) = @ccall gc_safe=true libborax.bx_dist_share_module(group::Ptr{bx_dist}, module_::Ptr{bx_module})::bx_status
bx_dist_backward(group, tape, loss, samples) = @ccall gc_safe=true libborax.bx_dist_backward(group::Ptr{bx_dist}, tape::Ptr{bx_tape}, loss::Ptr{bx_tensor}, samples::Int64)::Ptr{bx_grads}
bx_dist_sync_batch_norm(group, module_) = @ccall gc_safe=true libborax.bx_dist_sync_batch_norm(group::Ptr{bx_dist}, module_::Ptr{bx_module})::bx_status
bx_from_dlpack(managed, opts) = @ccall gc_safe=true libborax.bx_from_dlpack(managed::Ptr{bx_dlpack}, opts::Ptr{bx_dlpack_opts})::Ptr{bx_tensor}
bx_from_dlpack_legacy(managed, opts) = @ccall gc_safe=true libborax.bx_from_dlpack_legacy(managed::Ptr{bx_dlpack_legacy}, opts::Ptr{bx_dlpack_opts})::Ptr{bx_tensor}
bx_to_dlpack(x, opts) = @ccall gc_safe=true libborax.bx_to_dlpack(x::Ptr{bx_tensor}, opts::Ptr{bx_dlpack_opts})::Ptr{bx_dlpack}
bx_to_dlpack_legacy(x, opts) = @ccall gc_safe=true libborax.bx_to_dlpack_legacy(x::Ptr{bx_tensor}, opts::Ptr{bx_dlpack_opts})::Ptr{bx_dlpack_legacy}
bx_einsum(equation, operands) = @ccall gc_safe=true libborax.bx_einsum(equation::Cstring, operands::bx_list)::Ptr{bx_tensor}
bx_add(a, b) = @ccall gc_safe=true libborax.bx_add(a::Ptr{bx_tensor}, b::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_sub(a, b) = @ccall gc_safe=true libborax.bx_sub(a::Ptr{bx_tensor}, b::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_mul(a, b) = @ccall gc_safe=true libborax.bx_mul(a::Ptr{bx_tensor}, b::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_div(a, b) = @ccall gc_safe=true libborax.bx_div(a::Ptr{bx_tensor}, b::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_floor_div(a, b) = @ccall gc_safe=true libborax.bx_floor_div(a::Ptr{bx_tensor}, b::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_mod(a, b) = @ccall gc_safe=true libborax.bx_mod(a::Ptr{bx_tensor}, b::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_fmod(a, b) = @ccall gc_safe=true libborax.bx_fmod(a::Ptr{bx_tensor}, b::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_pow(base, exponent) = @ccall gc_safe=true libborax.bx_pow(base::Ptr{bx_tensor}, exponent::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_atan2(y, x) = @ccall gc_safe=true libborax.bx_atan2(y::Ptr{bx_tensor}, x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_maximum(a, b) = @ccall gc_safe=true libborax.bx_maximum(a::Ptr{bx_tensor}, b::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_minimum(a, b) = @ccall gc_safe=true libborax.bx_minimum(a::Ptr{bx_tensor}, b::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_clamp(x, low, high) = @ccall gc_safe=true libborax.bx_clamp(x::Ptr{bx_tensor}, low::Ptr{bx_tensor}, high::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_where(condition, a, b) = @ccall gc_safe=true libborax.bx_where(condition::Ptr{bx_tensor}, a::Ptr{bx_tensor}, b::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_add_scalar(x, value) = @ccall gc_safe=true libborax.bx_add_scalar(x::Ptr{bx_tensor}, value::Cdouble)::Ptr{bx_tensor}
bx_mul_scalar(x, value) = @ccall gc_safe=true libborax.bx_mul_scalar(x::Ptr{bx_tensor}, value::Cdouble)::Ptr{bx_tensor}
bx_neg(x) = @ccall gc_safe=true libborax.bx_neg(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_abs(x) = @ccall gc_safe=true libborax.bx_abs(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_sign(x) = @ccall gc_safe=true libborax.bx_sign(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_square(x) = @ccall gc_safe=true libborax.bx_square(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_reciprocal(x) = @ccall gc_safe=true libborax.bx_reciprocal(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_floor(x) = @ccall gc_safe=true libborax.bx_floor(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_ceil(x) = @ccall gc_safe=true libborax.bx_ceil(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_round(x) = @ccall gc_safe=true libborax.bx_round(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_trunc(x) = @ccall gc_safe=true libborax.bx_trunc(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_sqrt(x) = @ccall gc_safe=true libborax.bx_sqrt(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_rsqrt(x) = @ccall gc_safe=true libborax.bx_rsqrt(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_exp(x) = @ccall gc_safe=true libborax.bx_exp(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_expm1(x) = @ccall gc_safe=true libborax.bx_expm1(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_log(x) = @ccall gc_safe=true libborax.bx_log(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_log1p(x) = @ccall gc_safe=true libborax.bx_log1p(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_erf(x) = @ccall gc_safe=true libborax.bx_erf(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_sin(x) = @ccall gc_safe=true libborax.bx_sin(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_cos(x) = @ccall gc_safe=true libborax.bx_cos(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_tan(x) = @ccall gc_safe=true libborax.bx_tan(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_asin(x) = @ccall gc_safe=true libborax.bx_asin(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_acos(x) = @ccall gc_safe=true libborax.bx_acos(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_atan(x) = @ccall gc_safe=true libborax.bx_atan(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_sinh(x) = @ccall gc_safe=true libborax.bx_sinh(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_cosh(x) = @ccall gc_safe=true libborax.bx_cosh(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_tanh(x) = @ccall gc_safe=true libborax.bx_tanh(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_asinh(x) = @ccall gc_safe=true libborax.bx_asinh(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_acosh(x) = @ccall gc_safe=true libborax.bx_acosh(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_atanh(x) = @ccall gc_safe=true libborax.bx_atanh(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_equal(a, b) = @ccall gc_safe=true libborax.bx_equal(a::Ptr{bx_tensor}, b::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_not_equal(a, b) = @ccall gc_safe=true libborax.bx_not_equal(a::Ptr{bx_tensor}, b::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_less(a, b) = @ccall gc_safe=true libborax.bx_less(a::Ptr{bx_tensor}, b::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_less_equal(a, b) = @ccall gc_safe=true libborax.bx_less_equal(a::Ptr{bx_tensor}, b::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_greater(a, b) = @ccall gc_safe=true libborax.bx_greater(a::Ptr{bx_tensor}, b::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_greater_equal(a, b) = @ccall gc_safe=true libborax.bx_greater_equal(a::Ptr{bx_tensor}, b::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_isnan(x) = @ccall gc_safe=true libborax.bx_isnan(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_isinf(x) = @ccall gc_safe=true libborax.bx_isinf(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_isfinite(x) = @ccall gc_safe=true libborax.bx_isfinite(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_logical_and(a, b) = @ccall gc_safe=true libborax.bx_logical_and(a::Ptr{bx_tensor}, b::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_logical_or(a, b) = @ccall gc_safe=true libborax.bx_logical_or(a::Ptr{bx_tensor}, b::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_logical_xor(a, b) = @ccall gc_safe=true libborax.bx_logical_xor(a::Ptr{bx_tensor}, b::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_logical_not(x) = @ccall gc_safe=true libborax.bx_logical_not(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_fft(x, axes, opts) = @ccall gc_safe=true libborax.bx_fft(x::Ptr{bx_tensor}, axes::bx_axes, opts::Ptr{bx_fft_opts})::Ptr{bx_tensor}
bx_ifft(x, axes, opts) = @ccall gc_safe=true libborax.bx_ifft(x::Ptr{bx_tensor}, axes::bx_axes, opts::Ptr{bx_fft_opts})::Ptr{bx_tensor}
bx_rfft(x, axes, opts) = @ccall gc_safe=true libborax.bx_rfft(x::Ptr{bx_tensor}, axes::bx_axes, opts::Ptr{bx_fft_opts})::Ptr{bx_tensor}
bx_irfft(x, axes, opts) = @ccall gc_safe=true libborax.bx_irfft(x::Ptr{bx_tensor}, axes::bx_axes, opts::Ptr{bx_fft_opts})::Ptr{bx_tensor}
bx_hub_fetch(repository, file, path, capacity, opts) = @ccall gc_safe=true libborax.bx_hub_fetch(repository::Cstring, file::Cstring, path::Ptr{Cchar}, capacity::Csize_t, opts::Ptr{bx_hub_opts})::bx_status
bx_config_new(architecture, class_count) = @ccall gc_safe=true libborax.bx_config_new(architecture::Cstring, class_count::Int64)::Ptr{bx_config}
bx_read_config(path, opts) = @ccall gc_safe=true libborax.bx_read_config(path::Cstring, opts::Ptr{bx_config_opts})::Ptr{bx_config}
bx_write_config(path, config, opts) = @ccall gc_safe=true libborax.bx_write_config(path::Cstring, config::Ptr{bx_config}, opts::Ptr{bx_config_opts})::bx_status
bx_config_free(config) = @ccall gc_safe=true libborax.bx_config_free(config::Ptr{bx_config})::Cvoid
bx_config_architecture(config) = @ccall gc_safe=true libborax.bx_config_architecture(config::Ptr{bx_config})::Ptr{Cchar}
bx_config_class_count(config) = @ccall gc_safe=true libborax.bx_config_class_count(config::Ptr{bx_config})::Int64
bx_config_has_labels(config) = @ccall gc_safe=true libborax.bx_config_has_labels(config::Ptr{bx_config})::Bool
bx_config_label(config, index) = @ccall gc_safe=true libborax.bx_config_label(config::Ptr{bx_config}, index::Int64)::Ptr{Cchar}
bx_config_set_labels(config, labels, count) = @ccall gc_safe=true libborax.bx_config_set_labels(config::Ptr{bx_config}, labels::Ptr{Ptr{Cchar}}, count::Csize_t)::bx_status
bx_config_preprocess(config, preprocess) = @ccall gc_safe=true libborax.bx_config_preprocess(config::Ptr{bx_config}, preprocess::Ptr{bx_preprocess_opts})::bx_status
bx_config_set_preprocess(config, preprocess) = @ccall gc_safe=true libborax.bx_config_set_preprocess(config::Ptr{bx_config}, preprocess::Ptr{bx_preprocess_opts})::bx_status
bx_config_argument_count(config) = @ccall gc_safe=true libborax.bx_config_argument_count(config::Ptr{bx_config})::Csize_t
bx_config_argument_name(config, index) = @ccall gc_safe=true libborax.bx_config_argument_name(config::Ptr{bx_config}, index::Csize_t)::Ptr{Cchar}
bx_config_argument(config, name) = @ccall gc_safe=true libborax.bx_config_argument(config::Ptr{bx_config}, name::Cstring)::bx_optional
bx_config_set_argument(config, name, value) = @ccall gc_safe=true libborax.bx_config_set_argument(config::Ptr{bx_config}, name::Cstring, value::Cdouble)::bx_status
bx_config_text(config, key) = @ccall gc_safe=true libborax.bx_config_text(config::Ptr{bx_config}, key::Cstring)::Ptr{Cchar}
bx_config_set_text(config, key, value) = @ccall gc_safe=true libborax.bx_config_set_text(config::Ptr{bx_config}, key::Cstring, value::Cstring)::bx_status
bx_imagenet_label(index) = @ccall gc_safe=true libborax.bx_imagenet_label(index::Int64)::Ptr{Cchar}
bx_take(x, indices, axis) = @ccall gc_safe=true libborax.bx_take(x::Ptr{bx_tensor}, indices::Ptr{bx_tensor}, axis::Cint)::Ptr{bx_tensor}
bx_gather(x, indices, axis) = @ccall gc_safe=true libborax.bx_gather(x::Ptr{bx_tensor}, indices::Ptr{bx_tensor}, axis::Cint)::Ptr{bx_tensor}
bx_scatter(base, indices, updates, axis, opts) = @ccall gc_safe=true libborax.bx_scatter(base::Ptr{bx_tensor}, indices::Ptr{bx_tensor}, updates::Ptr{bx_tensor}, axis::Cint, opts::Ptr{bx_scatter_opts})::Ptr{bx_tensor}
bx_index_scatter(base, indices, updates, axis, opts) = @ccall gc_safe=true libborax.bx_index_scatter(base::Ptr{bx_tensor}, indices::Ptr{bx_tensor}, updates::Ptr{bx_tensor}, axis::Cint, opts::Ptr{bx_scatter_opts})::Ptr{bx_tensor}
bx_index_add(base, indices, updates, axis) = @ccall gc_safe=true libborax.bx_index_add(base::Ptr{bx_tensor}, indices::Ptr{bx_tensor}, updates::Ptr{bx_tensor}, axis::Cint)::Ptr{bx_tensor}
bx_gather_nd(x, tuples) = @ccall gc_safe=true libborax.bx_gather_nd(x::Ptr{bx_tensor}, tuples::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_scatter_nd(base, tuples, updates, opts) = @ccall gc_safe=true libborax.bx_scatter_nd(base::Ptr{bx_tensor}, tuples::Ptr{bx_tensor}, updates::Ptr{bx_tensor}, opts::Ptr{bx_scatter_opts})::Ptr{bx_tensor}
bx_slice_at(x, offsets, axis, length) = @ccall gc_safe=true libborax.bx_slice_at(x::Ptr{bx_tensor}, offsets::Ptr{bx_tensor}, axis::Cint, length::Int64)::Ptr{bx_tensor}
bx_update_at(x, update, offsets, axis) = @ccall gc_safe=true libborax.bx_update_at(x::Ptr{bx_tensor}, update::Ptr{bx_tensor}, offsets::Ptr{bx_tensor}, axis::Cint)::Ptr{bx_tensor}
bx_one_hot(indices, classes, opts) = @ccall gc_safe=true libborax.bx_one_hot(indices::Ptr{bx_tensor}, classes::Int64, opts::Ptr{bx_tensor_opts})::Ptr{bx_tensor}
bx_masked_select(x, mask) = @ccall gc_safe=true libborax.bx_masked_select(x::Ptr{bx_tensor}, mask::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_take_where(x, mask, axis) = @ccall gc_safe=true libborax.bx_take_where(x::Ptr{bx_tensor}, mask::Ptr{bx_tensor}, axis::Cint)::Ptr{bx_tensor}
bx_nonzero(x) = @ccall gc_safe=true libborax.bx_nonzero(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_repeat_interleave(x, counts, axis, opts) = @ccall gc_safe=true libborax.bx_repeat_interleave(x::Ptr{bx_tensor}, counts::Ptr{bx_tensor}, axis::Cint, opts::Ptr{bx_repeat_interleave_opts})::Ptr{bx_tensor}
bx_bincount(indices, opts) = @ccall gc_safe=true libborax.bx_bincount(indices::Ptr{bx_tensor}, opts::Ptr{bx_bincount_opts})::Ptr{bx_tensor}
bx_embedding(weight, indices, opts) = @ccall gc_safe=true libborax.bx_embedding(weight::Ptr{bx_tensor}, indices::Ptr{bx_tensor}, opts::Ptr{bx_embedding_opts})::Ptr{bx_tensor}
bx_module_copy(module_) = @ccall gc_safe=true libborax.bx_module_copy(module_::Ptr{bx_module})::Ptr{bx_module}
bx_module_activations(module_, inputs, paths, outputs, count) = @ccall gc_safe=true libborax.bx_module_activations(module_::Ptr{bx_module}, inputs::bx_list, paths::Ptr{Ptr{Cchar}}, outputs::Ptr{Ptr{bx_tensor}}, count::Csize_t)::bx_status
bx_to_vector(tensors) = @ccall gc_safe=true libborax.bx_to_vector(tensors::bx_list)::Ptr{bx_tensor}
bx_from_vector(vector, like, outputs) = @ccall gc_safe=true libborax.bx_from_vector(vector::Ptr{bx_tensor}, like::bx_list, outputs::Ptr{Ptr{bx_tensor}})::bx_status
bx_assign_vector(variables, vector) = @ccall gc_safe=true libborax.bx_assign_vector(variables::bx_list, vector::Ptr{bx_tensor})::bx_status
bx_find_nan(f, context, inputs, outputs, output_count) = @ccall gc_safe=true libborax.bx_find_nan(f::Ptr{Cvoid}, context::Ptr{Cvoid}, inputs::bx_list, outputs::Ptr{Ptr{bx_tensor}}, output_count::Csize_t)::bx_status
bx_max_pool(x, window, opts) = @ccall gc_safe=true libborax.bx_max_pool(x::Ptr{bx_tensor}, window::bx_shape, opts::Ptr{bx_pool_opts})::Ptr{bx_tensor}
bx_max_pool_indices(x, window, opts) = @ccall gc_safe=true libborax.bx_max_pool_indices(x::Ptr{bx_tensor}, window::bx_shape, opts::Ptr{bx_pool_opts})::Ptr{bx_tensor}
bx_max_unpool(x, indices, size) = @ccall gc_safe=true libborax.bx_max_unpool(x::Ptr{bx_tensor}, indices::Ptr{bx_tensor}, size::bx_shape)::Ptr{bx_tensor}
bx_mean_pool(x, window, opts) = @ccall gc_safe=true libborax.bx_mean_pool(x::Ptr{bx_tensor}, window::bx_shape, opts::Ptr{bx_pool_opts})::Ptr{bx_tensor}
bx_lp_pool(x, window, p, opts) = @ccall gc_safe=true libborax.bx_lp_pool(x::Ptr{bx_tensor}, window::bx_shape, p::Cdouble, opts::Ptr{bx_pool_opts})::Ptr{bx_tensor}
bx_adaptive_max_pool(x, size) = @ccall gc_safe=true libborax.bx_adaptive_max_pool(x::Ptr{bx_tensor}, size::bx_shape)::Ptr{bx_tensor}
bx_adaptive_mean_pool(x, size) = @ccall gc_safe=true libborax.bx_adaptive_mean_pool(x::Ptr{bx_tensor}, size::bx_shape)::Ptr{bx_tensor}
bx_global_max_pool(x) = @ccall gc_safe=true libborax.bx_global_max_pool(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_global_mean_pool(x) = @ccall gc_safe=true libborax.bx_global_mean_pool(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_generator(seed, device) = @ccall gc_safe=true libborax.bx_generator(seed::UInt64, device::bx_device)::Ptr{bx_tensor}
bx_uniform(generator, shape, low, high, opts) = @ccall gc_safe=true libborax.bx_uniform(generator::Ptr{bx_tensor}, shape::bx_shape, low::Cdouble, high::Cdouble, opts::Ptr{bx_tensor_opts})::Ptr{bx_tensor}
bx_normal(generator, shape, mean, deviation, opts) = @ccall gc_safe=true libborax.bx_normal(generator::Ptr{bx_tensor}, shape::bx_shape, mean::Cdouble, deviation::Cdouble, opts::Ptr{bx_tensor_opts})::Ptr{bx_tensor}
bx_random_integers(generator, shape, low, high, opts) = @ccall gc_safe=true libborax.bx_random_integers(generator::Ptr{bx_tensor}, shape::bx_shape, low::Int64, high::Int64, opts::Ptr{bx_tensor_opts})::Ptr{bx_tensor}
bx_bernoulli(generator, shape, probability, opts) = @ccall gc_safe=true libborax.bx_bernoulli(generator::Ptr{bx_tensor}, shape::bx_shape, probability::Cdouble, opts::Ptr{bx_tensor_opts})::Ptr{bx_tensor}
bx_permutation(generator, count, opts) = @ccall gc_safe=true libborax.bx_permutation(generator::Ptr{bx_tensor}, count::Int64, opts::Ptr{bx_tensor_opts})::Ptr{bx_tensor}
bx_multinomial(generator, weights, count, opts) = @ccall gc_safe=true libborax.bx_multinomial(generator::Ptr{bx_tensor}, weights::Ptr{bx_tensor}, count::Int64, opts::Ptr{bx_multinomial_opts})::Ptr{bx_tensor}
bx_dropout(x, generator, probability, opts) = @ccall gc_safe=true libborax.bx_dropout(x::Ptr{bx_tensor}, generator::Ptr{bx_tensor}, probability::Cdouble, opts::Ptr{bx_dropout_opts})::Ptr{bx_tensor}
bx_resize(x, opts) = @ccall gc_safe=true libborax.bx_resize(x::Ptr{bx_tensor}, opts::Ptr{bx_resize_opts})::Ptr{bx_tensor}
bx_pixel_shuffle(x, factor) = @ccall gc_safe=true libborax.bx_pixel_shuffle(x::Ptr{bx_tensor}, factor::Int64)::Ptr{bx_tensor}
bx_pixel_unshuffle(x, factor) = @ccall gc_safe=true libborax.bx_pixel_unshuffle(x::Ptr{bx_tensor}, factor::Int64)::Ptr{bx_tensor}
bx_grid_sample(x, grid, opts) = @ccall gc_safe=true libborax.bx_grid_sample(x::Ptr{bx_tensor}, grid::Ptr{bx_tensor}, opts::Ptr{bx_grid_sample_opts})::Ptr{bx_tensor}
bx_rotate(x, radians, opts) = @ccall gc_safe=true libborax.bx_rotate(x::Ptr{bx_tensor}, radians::Ptr{bx_tensor}, opts::Ptr{bx_rotate_opts})::Ptr{bx_tensor}
bx_nn_chain(layers) = @ccall gc_safe=true libborax.bx_nn_chain(layers::bx_modules)::Ptr{bx_module}
bx_nn_parallel(branches, opts) = @ccall gc_safe=true libborax.bx_nn_parallel(branches::bx_modules, opts::Ptr{bx_nn_join_opts})::Ptr{bx_module}
bx_nn_skip(layer, opts) = @ccall gc_safe=true libborax.bx_nn_skip(layer::Ptr{bx_module}, opts::Ptr{bx_nn_join_opts})::Ptr{bx_module}
bx_nn_pairwise_fusion(layers, opts) = @ccall gc_safe=true libborax.bx_nn_pairwise_fusion(layers::bx_modules, opts::Ptr{bx_nn_join_opts})::Ptr{bx_module}
bx_nn_maxout(branches) = @ccall gc_safe=true libborax.bx_nn_maxout(branches::bx_modules)::Ptr{bx_module}
bx_nn_checkpoint(layer, opts) = @ccall gc_safe=true libborax.bx_nn_checkpoint(layer::Ptr{bx_module}, opts::Ptr{bx_checkpoint_opts})::Ptr{bx_module}
bx_nn_activation(function_) = @ccall gc_safe=true libborax.bx_nn_activation(function_::Ptr{Cvoid})::Ptr{bx_module}
bx_nn_function(function_, context) = @ccall gc_safe=true libborax.bx_nn_function(function_::Ptr{Cvoid}, context::Ptr{Cvoid})::Ptr{bx_module}
bx_nn_identity() = @ccall gc_safe=true libborax.bx_nn_identity()::Ptr{bx_module}
bx_nn_flatten() = @ccall gc_safe=true libborax.bx_nn_flatten()::Ptr{bx_module}
bx_nn_reshape(shape) = @ccall gc_safe=true libborax.bx_nn_reshape(shape::bx_shape)::Ptr{bx_module}
bx_nn_dense(in, out, opts) = @ccall gc_safe=true libborax.bx_nn_dense(in::Int64, out::Int64, opts::Ptr{bx_nn_layer_opts})::Ptr{bx_module}
bx_nn_bilinear(in1, in2, out, opts) = @ccall gc_safe=true libborax.bx_nn_bilinear(in1::Int64, in2::Int64, out::Int64, opts::Ptr{bx_nn_layer_opts})::Ptr{bx_module}
bx_nn_scale(shape, opts) = @ccall gc_safe=true libborax.bx_nn_scale(shape::bx_shape, opts::Ptr{bx_nn_layer_opts})::Ptr{bx_module}
bx_nn_conv(in, out, window, conv, opts) = @ccall gc_safe=true libborax.bx_nn_conv(in::Int64, out::Int64, window::bx_shape, conv::Ptr{bx_conv_opts}, opts::Ptr{bx_nn_layer_opts})::Ptr{bx_module}
bx_nn_conv_transpose(in, out, window, conv, opts) = @ccall gc_safe=true libborax.bx_nn_conv_transpose(in::Int64, out::Int64, window::bx_shape, conv::Ptr{bx_conv_opts}, opts::Ptr{bx_nn_layer_opts})::Ptr{bx_module}
bx_nn_max_pool(window, opts) = @ccall gc_safe=true libborax.bx_nn_max_pool(window::bx_shape, opts::Ptr{bx_pool_opts})::Ptr{bx_module}
bx_nn_mean_pool(window, opts) = @ccall gc_safe=true libborax.bx_nn_mean_pool(window::bx_shape, opts::Ptr{bx_pool_opts})::Ptr{bx_module}
bx_nn_lp_pool(window, p, opts) = @ccall gc_safe=true libborax.bx_nn_lp_pool(window::bx_shape, p::Cdouble, opts::Ptr{bx_pool_opts})::Ptr{bx_module}
bx_nn_adaptive_max_pool(size) = @ccall gc_safe=true libborax.bx_nn_adaptive_max_pool(size::bx_shape)::Ptr{bx_module}
bx_nn_adaptive_mean_pool(size) = @ccall gc_safe=true libborax.bx_nn_adaptive_mean_pool(size::bx_shape)::Ptr{bx_module}
bx_nn_global_max_pool() = @ccall gc_safe=true libborax.bx_nn_global_max_pool()::Ptr{bx_module}
bx_nn_global_mean_pool() = @ccall gc_safe=true libborax.bx_nn_global_mean_pool()::Ptr{bx_module}
bx_nn_upsample(opts) = @ccall gc_safe=true libborax.bx_nn_upsample(opts::Ptr{bx_resize_opts})::Ptr{bx_module}
bx_nn_pixel_shuffle(factor) = @ccall gc_safe=true libborax.bx_nn_pixel_shuffle(factor::Int64)::Ptr{bx_module}
bx_nn_batch_norm(channels, opts) = @ccall gc_safe=true libborax.bx_nn_batch_norm(channels::Int64, opts::Ptr{bx_nn_norm_opts})::Ptr{bx_module}
bx_nn_instance_norm(channels, opts) = @ccall gc_safe=true libborax.bx_nn_instance_norm(channels::Int64, opts::Ptr{bx_nn_norm_opts})::Ptr{bx_module}
bx_nn_group_norm(channels, groups, opts) = @ccall gc_safe=true libborax.bx_nn_group_norm(channels::Int64, groups::Int64, opts::Ptr{bx_nn_norm_opts})::Ptr{bx_module}
bx_nn_layer_norm(shape, opts) = @ccall gc_safe=true libborax.bx_nn_layer_norm(shape::bx_shape, opts::Ptr{bx_nn_norm_opts})::Ptr{bx_module}
bx_nn_rms_norm(shape, opts) = @ccall gc_safe=true libborax.bx_nn_rms_norm(shape::bx_shape, opts::Ptr{bx_nn_norm_opts})::Ptr{bx_module}
bx_nn_weight_norm(layer, name, axis) = @ccall gc_safe=true libborax.bx_nn_weight_norm(layer::Ptr{bx_module}, name::Cstring, axis::Cint)::Ptr{bx_module}
bx_nn_dropout(probability, opts) = @ccall gc_safe=true libborax.bx_nn_dropout(probability::Cdouble, opts::Ptr{bx_dropout_opts})::Ptr{bx_module}
bx_nn_alpha_dropout(probability, opts) = @ccall gc_safe=true libborax.bx_nn_alpha_dropout(probability::Cdouble, opts::Ptr{bx_dropout_opts})::Ptr{bx_module}
bx_nn_stochastic_depth(probability) = @ccall gc_safe=true libborax.bx_nn_stochastic_depth(probability::Cdouble)::Ptr{bx_module}
bx_nn_drop_block(probability, block) = @ccall gc_safe=true libborax.bx_nn_drop_block(probability::Cdouble, block::Int64)::Ptr{bx_module}
bx_lbfgs(f, context, parameters, opts) = @ccall gc_safe=true libborax.bx_lbfgs(f::Ptr{Cvoid}, context::Ptr{Cvoid}, parameters::bx_list, opts::Ptr{bx_lbfgs_opts})::Ptr{bx_tensor}
bx_solve(a, b) = @ccall gc_safe=true libborax.bx_solve(a::Ptr{bx_tensor}, b::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_inverse(a) = @ccall gc_safe=true libborax.bx_inverse(a::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_solve_triangular(a, b, opts) = @ccall gc_safe=true libborax.bx_solve_triangular(a::Ptr{bx_tensor}, b::Ptr{bx_tensor}, opts::Ptr{bx_solve_triangular_opts})::Ptr{bx_tensor}
bx_cholesky_solve(factor, b) = @ccall gc_safe=true libborax.bx_cholesky_solve(factor::Ptr{bx_tensor}, b::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_least_squares(a, b) = @ccall gc_safe=true libborax.bx_least_squares(a::Ptr{bx_tensor}, b::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_pseudo_inverse(a, opts) = @ccall gc_safe=true libborax.bx_pseudo_inverse(a::Ptr{bx_tensor}, opts::Ptr{bx_pseudo_inverse_opts})::Ptr{bx_tensor}
bx_det(a) = @ccall gc_safe=true libborax.bx_det(a::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_log_det(a, sign, logarithm) = @ccall gc_safe=true libborax.bx_log_det(a::Ptr{bx_tensor}, sign::Ptr{Ptr{bx_tensor}}, logarithm::Ptr{Ptr{bx_tensor}})::bx_status
bx_cholesky(a) = @ccall gc_safe=true libborax.bx_cholesky(a::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_qr(a, q, r, opts) = @ccall gc_safe=true libborax.bx_qr(a::Ptr{bx_tensor}, q::Ptr{Ptr{bx_tensor}}, r::Ptr{Ptr{bx_tensor}}, opts::Ptr{bx_factor_opts})::bx_status
bx_svd(a, u, values, vt, opts) = @ccall gc_safe=true libborax.bx_svd(a::Ptr{bx_tensor}, u::Ptr{Ptr{bx_tensor}}, values::Ptr{Ptr{bx_tensor}}, vt::Ptr{Ptr{bx_tensor}}, opts::Ptr{bx_factor_opts})::bx_status
bx_eigh(a, values, vectors) = @ccall gc_safe=true libborax.bx_eigh(a::Ptr{bx_tensor}, values::Ptr{Ptr{bx_tensor}}, vectors::Ptr{Ptr{bx_tensor}})::bx_status
bx_diagonal(a, offset) = @ccall gc_safe=true libborax.bx_diagonal(a::Ptr{bx_tensor}, offset::Int64)::Ptr{bx_tensor}
bx_diag(x, offset) = @ccall gc_safe=true libborax.bx_diag(x::Ptr{bx_tensor}, offset::Int64)::Ptr{bx_tensor}
bx_matmul(a, b) = @ccall gc_safe=true libborax.bx_matmul(a::Ptr{bx_tensor}, b::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_linear(x, weight, bias) = @ccall gc_safe=true libborax.bx_linear(x::Ptr{bx_tensor}, weight::Ptr{bx_tensor}, bias::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_model_new(source, opts) = @ccall gc_safe=true libborax.bx_model_new(source::Cstring, opts::Ptr{bx_model_opts})::Ptr{bx_module}
bx_model_load(source, opts) = @ccall gc_safe=true libborax.bx_model_load(source::Cstring, opts::Ptr{bx_model_opts})::Ptr{bx_module}
bx_model_save(model, folder, opts) = @ccall gc_safe=true libborax.bx_model_save(model::Ptr{bx_module}, folder::Cstring, opts::Ptr{bx_model_save_opts})::bx_status
bx_model_config(model) = @ccall gc_safe=true libborax.bx_model_config(model::Ptr{bx_module})::Ptr{bx_config}
bx_model_input_shape(model) = @ccall gc_safe=true libborax.bx_model_input_shape(model::Ptr{bx_module})::bx_shape
bx_model_classifier(model) = @ccall gc_safe=true libborax.bx_model_classifier(model::Ptr{bx_module})::Ptr{bx_module}
bx_model_stage_channels(model, stage) = @ccall gc_safe=true libborax.bx_model_stage_channels(model::Ptr{bx_module}, stage::Csize_t)::Int64
bx_model_unet(encoder, classes, opts) = @ccall gc_safe=true libborax.bx_model_unet(encoder::Ptr{bx_module}, classes::Int64, opts::Ptr{bx_model_unet_opts})::Ptr{bx_module}
bx_model_name(index) = @ccall gc_safe=true libborax.bx_model_name(index::Csize_t)::Ptr{Cchar}
bx_model_describe(name, info) = @ccall gc_safe=true libborax.bx_model_describe(name::Cstring, info::Ptr{bx_model_info})::bx_status
bx_batch_norm(x, weight, bias, running_mean, running_var, opts) = @ccall gc_safe=true libborax.bx_batch_norm(x::Ptr{bx_tensor}, weight::Ptr{bx_tensor}, bias::Ptr{bx_tensor}, running_mean::Ptr{bx_tensor}, running_var::Ptr{bx_tensor}, opts::Ptr{bx_norm_opts})::Ptr{bx_tensor}
bx_instance_norm(x, weight, bias, running_mean, running_var, opts) = @ccall gc_safe=true libborax.bx_instance_norm(x::Ptr{bx_tensor}, weight::Ptr{bx_tensor}, bias::Ptr{bx_tensor}, running_mean::Ptr{bx_tensor}, running_var::Ptr{bx_tensor}, opts::Ptr{bx_norm_opts})::Ptr{bx_tensor}
bx_group_norm(x, weight, bias, groups, opts) = @ccall gc_safe=true libborax.bx_group_norm(x::Ptr{bx_tensor}, weight::Ptr{bx_tensor}, bias::Ptr{bx_tensor}, groups::Int64, opts::Ptr{bx_norm_opts})::Ptr{bx_tensor}
bx_layer_norm(x, weight, bias, opts) = @ccall gc_safe=true libborax.bx_layer_norm(x::Ptr{bx_tensor}, weight::Ptr{bx_tensor}, bias::Ptr{bx_tensor}, opts::Ptr{bx_norm_opts})::Ptr{bx_tensor}
bx_rms_norm(x, weight, opts) = @ccall gc_safe=true libborax.bx_rms_norm(x::Ptr{bx_tensor}, weight::Ptr{bx_tensor}, opts::Ptr{bx_norm_opts})::Ptr{bx_tensor}
bx_onnx_load(path, opts) = @ccall gc_safe=true libborax.bx_onnx_load(path::Cstring, opts::Ptr{bx_onnx_opts})::Ptr{bx_module}
bx_onnx_decode(data, size, opts) = @ccall gc_safe=true libborax.bx_onnx_decode(data::Ptr{Cvoid}, size::Csize_t, opts::Ptr{bx_onnx_opts})::Ptr{bx_module}
bx_onnx_classifier(model) = @ccall gc_safe=true libborax.bx_onnx_classifier(model::Ptr{bx_module})::Ptr{bx_module}
bx_onnx_save(model, path, opts) = @ccall gc_safe=true libborax.bx_onnx_save(model::Ptr{bx_module}, path::Cstring, opts::Ptr{bx_onnx_save_opts})::bx_status
bx_onnx_describe(model, info) = @ccall gc_safe=true libborax.bx_onnx_describe(model::Ptr{bx_module}, info::Ptr{bx_onnx_info})::bx_status
bx_onnx_metadata(model, key) = @ccall gc_safe=true libborax.bx_onnx_metadata(model::Ptr{bx_module}, key::Cstring)::Ptr{Cchar}
bx_onnx_metadata_key(model, index) = @ccall gc_safe=true libborax.bx_onnx_metadata_key(model::Ptr{bx_module}, index::Csize_t)::Ptr{Cchar}
bx_onnx_output_scores(model, index) = @ccall gc_safe=true libborax.bx_onnx_output_scores(model::Ptr{bx_module}, index::Csize_t)::bx_onnx_scores
bx_onnx_input(model, index, port) = @ccall gc_safe=true libborax.bx_onnx_input(model::Ptr{bx_module}, index::Csize_t, port::Ptr{bx_onnx_port})::bx_status
bx_onnx_output(model, index, port) = @ccall gc_safe=true libborax.bx_onnx_output(model::Ptr{bx_module}, index::Csize_t, port::Ptr{bx_onnx_port})::bx_status
bx_is_onnx(model) = @ccall gc_safe=true libborax.bx_is_onnx(model::Ptr{bx_module})::Bool
bx_onnx_operator(index) = @ccall gc_safe=true libborax.bx_onnx_operator(index::Csize_t)::Ptr{Cchar}
bx_onnx_export_function(f, context, examples, output_count, path, opts) = @ccall gc_safe=true libborax.bx_onnx_export_function(f::Ptr{Cvoid}, context::Ptr{Cvoid}, examples::bx_list, output_count::Csize_t, path::Cstring, opts::Ptr{bx_onnx_export_opts})::bx_status
bx_onnx_export(module_, examples, path, opts) = @ccall gc_safe=true libborax.bx_onnx_export(module_::Ptr{bx_module}, examples::bx_list, path::Cstring, opts::Ptr{bx_onnx_export_opts})::bx_status
bx_task_name(task) = @ccall gc_safe=true libborax.bx_task_name(task::bx_task)::Ptr{Cchar}
bx_config_task(config) = @ccall gc_safe=true libborax.bx_config_task(config::Ptr{bx_config})::bx_task
bx_config_set_task(config, task) = @ccall gc_safe=true libborax.bx_config_set_task(config::Ptr{bx_config}, task::bx_task)::bx_status
bx_predictor_load(source, opts) = @ccall gc_safe=true libborax.bx_predictor_load(source::Cstring, opts::Ptr{bx_predictor_opts})::Ptr{bx_predictor}
bx_predictor_new(model, config, opts) = @ccall gc_safe=true libborax.bx_predictor_new(model::Ptr{bx_module}, config::Ptr{bx_config}, opts::Ptr{bx_predictor_opts})::Ptr{bx_predictor}
bx_predictor_free(predictor) = @ccall gc_safe=true libborax.bx_predictor_free(predictor::Ptr{bx_predictor})::Cvoid
bx_predictor_model(predictor) = @ccall gc_safe=true libborax.bx_predictor_model(predictor::Ptr{bx_predictor})::Ptr{bx_module}
bx_predictor_config(predictor) = @ccall gc_safe=true libborax.bx_predictor_config(predictor::Ptr{bx_predictor})::Ptr{bx_config}
bx_predictor_task(predictor) = @ccall gc_safe=true libborax.bx_predictor_task(predictor::Ptr{bx_predictor})::bx_task
bx_predictor_assumes_preprocessing(predictor) = @ccall gc_safe=true libborax.bx_predictor_assumes_preprocessing(predictor::Ptr{bx_predictor})::Bool
bx_predict(predictor, image, opts) = @ccall gc_safe=true libborax.bx_predict(predictor::Ptr{bx_predictor}, image::Ptr{bx_tensor}, opts::Ptr{bx_predict_opts})::Ptr{bx_tensor}
bx_predictor_prepare(predictor, image) = @ccall gc_safe=true libborax.bx_predictor_prepare(predictor::Ptr{bx_predictor}, image::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_predictor_fits_input(predictor) = @ccall gc_safe=true libborax.bx_predictor_fits_input(predictor::Ptr{bx_predictor})::Bool
bx_predict_batch(predictor, inputs, sizes, count, results, opts) = @ccall gc_safe=true libborax.bx_predict_batch(predictor::Ptr{bx_predictor}, inputs::Ptr{bx_tensor}, sizes::Ptr{bx_shape}, count::Csize_t, results::Ptr{Ptr{bx_tensor}}, opts::Ptr{bx_predict_opts})::bx_status
bx_predictor_draw(predictor, image, result) = @ccall gc_safe=true libborax.bx_predictor_draw(predictor::Ptr{bx_predictor}, image::Ptr{bx_tensor}, result::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_predictor_function(inputs, outputs, predictor) = @ccall gc_safe=true libborax.bx_predictor_function(inputs::bx_list, outputs::Ptr{Ptr{bx_tensor}}, predictor::Ptr{Cvoid})::Cvoid
bx_predictor_output_count(predictor) = @ccall gc_safe=true libborax.bx_predictor_output_count(predictor::Ptr{bx_predictor})::Csize_t
bx_predictor_output_name(predictor, index) = @ccall gc_safe=true libborax.bx_predictor_output_name(predictor::Ptr{bx_predictor}, index::Csize_t)::Ptr{Cchar}
bx_predictor_function_config(predictor) = @ccall gc_safe=true libborax.bx_predictor_function_config(predictor::Ptr{bx_predictor})::Ptr{bx_config}
bx_model_open(source, opts) = @ccall gc_safe=true libborax.bx_model_open(source::Cstring, opts::Ptr{bx_model_opts})::Ptr{bx_module}
bx_find_onnx_file(source, path, capacity) = @ccall gc_safe=true libborax.bx_find_onnx_file(source::Cstring, path::Ptr{Cchar}, capacity::Csize_t)::Bool
bx_find_config(model, is_assumed, opts) = @ccall gc_safe=true libborax.bx_find_config(model::Ptr{bx_module}, is_assumed::Ptr{Bool}, opts::Ptr{bx_find_config_opts})::Ptr{bx_config}
bx_class_logits(model, inputs) = @ccall gc_safe=true libborax.bx_class_logits(model::Ptr{bx_module}, inputs::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_class_log_probabilities(model, config, logits) = @ccall gc_safe=true libborax.bx_class_log_probabilities(model::Ptr{bx_module}, config::Ptr{bx_config}, logits::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_draw_mask(image, mask, opts) = @ccall gc_safe=true libborax.bx_draw_mask(image::Ptr{bx_tensor}, mask::Ptr{bx_tensor}, opts::Ptr{bx_draw_opts})::Ptr{bx_tensor}
bx_draw_boxes(image, boxes, opts) = @ccall gc_safe=true libborax.bx_draw_boxes(image::Ptr{bx_tensor}, boxes::Ptr{bx_tensor}, opts::Ptr{bx_draw_opts})::Ptr{bx_tensor}
bx_class_colors(count) = @ccall gc_safe=true libborax.bx_class_colors(count::Int64)::Ptr{bx_tensor}
bx_quantize(x, scale, zero_point, dtype) = @ccall gc_safe=true libborax.bx_quantize(x::Ptr{bx_tensor}, scale::Ptr{bx_tensor}, zero_point::Ptr{bx_tensor}, dtype::bx_dtype)::Ptr{bx_tensor}
bx_dequantize(levels, scale, zero_point) = @ccall gc_safe=true libborax.bx_dequantize(levels::Ptr{bx_tensor}, scale::Ptr{bx_tensor}, zero_point::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_matmul_integer(a, a_zero, b, b_zero) = @ccall gc_safe=true libborax.bx_matmul_integer(a::Ptr{bx_tensor}, a_zero::Ptr{bx_tensor}, b::Ptr{bx_tensor}, b_zero::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_conv_integer(x, x_zero, weight, weight_zero, opts) = @ccall gc_safe=true libborax.bx_conv_integer(x::Ptr{bx_tensor}, x_zero::Ptr{bx_tensor}, weight::Ptr{bx_tensor}, weight_zero::Ptr{bx_tensor}, opts::Ptr{bx_conv_opts})::Ptr{bx_tensor}
bx_module_quantize(module_, batches, info, opts) = @ccall gc_safe=true libborax.bx_module_quantize(module_::Ptr{bx_module}, batches::bx_list, info::Ptr{bx_quantize_info}, opts::Ptr{bx_quantize_opts})::bx_status
bx_quantized_dtype(parameter) = @ccall gc_safe=true libborax.bx_quantized_dtype(parameter::Ptr{bx_tensor})::bx_dtype
bx_sum(x, opts) = @ccall gc_safe=true libborax.bx_sum(x::Ptr{bx_tensor}, opts::Ptr{bx_reduce_opts})::Ptr{bx_tensor}
bx_prod(x, opts) = @ccall gc_safe=true libborax.bx_prod(x::Ptr{bx_tensor}, opts::Ptr{bx_reduce_opts})::Ptr{bx_tensor}
bx_max(x, opts) = @ccall gc_safe=true libborax.bx_max(x::Ptr{bx_tensor}, opts::Ptr{bx_reduce_opts})::Ptr{bx_tensor}
bx_min(x, opts) = @ccall gc_safe=true libborax.bx_min(x::Ptr{bx_tensor}, opts::Ptr{bx_reduce_opts})::Ptr{bx_tensor}
bx_argmax(x, opts) = @ccall gc_safe=true libborax.bx_argmax(x::Ptr{bx_tensor}, opts::Ptr{bx_reduce_opts})::Ptr{bx_tensor}
bx_argmin(x, opts) = @ccall gc_safe=true libborax.bx_argmin(x::Ptr{bx_tensor}, opts::Ptr{bx_reduce_opts})::Ptr{bx_tensor}
bx_any(x, opts) = @ccall gc_safe=true libborax.bx_any(x::Ptr{bx_tensor}, opts::Ptr{bx_reduce_opts})::Ptr{bx_tensor}
bx_all(x, opts) = @ccall gc_safe=true libborax.bx_all(x::Ptr{bx_tensor}, opts::Ptr{bx_reduce_opts})::Ptr{bx_tensor}
bx_mean(x, opts) = @ccall gc_safe=true libborax.bx_mean(x::Ptr{bx_tensor}, opts::Ptr{bx_reduce_opts})::Ptr{bx_tensor}
bx_var(x, opts) = @ccall gc_safe=true libborax.bx_var(x::Ptr{bx_tensor}, opts::Ptr{bx_reduce_opts})::Ptr{bx_tensor}
bx_std(x, opts) = @ccall gc_safe=true libborax.bx_std(x::Ptr{bx_tensor}, opts::Ptr{bx_reduce_opts})::Ptr{bx_tensor}
bx_vector_norm(x, opts) = @ccall gc_safe=true libborax.bx_vector_norm(x::Ptr{bx_tensor}, opts::Ptr{bx_reduce_opts})::Ptr{bx_tensor}
bx_logsumexp(x, opts) = @ccall gc_safe=true libborax.bx_logsumexp(x::Ptr{bx_tensor}, opts::Ptr{bx_reduce_opts})::Ptr{bx_tensor}
bx_nn_embedding(count, features, opts) = @ccall gc_safe=true libborax.bx_nn_embedding(count::Int64, features::Int64, opts::Ptr{bx_nn_embedding_opts})::Ptr{bx_module}
bx_nn_embedding_bag(count, features, opts) = @ccall gc_safe=true libborax.bx_nn_embedding_bag(count::Int64, features::Int64, opts::Ptr{bx_nn_embedding_opts})::Ptr{bx_module}
bx_nn_rnn_cell(in, hidden, opts) = @ccall gc_safe=true libborax.bx_nn_rnn_cell(in::Int64, hidden::Int64, opts::Ptr{bx_nn_recurrent_opts})::Ptr{bx_module}
bx_nn_gru_cell(in, hidden, opts) = @ccall gc_safe=true libborax.bx_nn_gru_cell(in::Int64, hidden::Int64, opts::Ptr{bx_nn_recurrent_opts})::Ptr{bx_module}
bx_nn_lstm_cell(in, hidden, opts) = @ccall gc_safe=true libborax.bx_nn_lstm_cell(in::Int64, hidden::Int64, opts::Ptr{bx_nn_recurrent_opts})::Ptr{bx_module}
bx_nn_rnn(in, hidden, opts) = @ccall gc_safe=true libborax.bx_nn_rnn(in::Int64, hidden::Int64, opts::Ptr{bx_nn_recurrent_opts})::Ptr{bx_module}
bx_nn_gru(in, hidden, opts) = @ccall gc_safe=true libborax.bx_nn_gru(in::Int64, hidden::Int64, opts::Ptr{bx_nn_recurrent_opts})::Ptr{bx_module}
bx_nn_lstm(in, hidden, opts) = @ccall gc_safe=true libborax.bx_nn_lstm(in::Int64, hidden::Int64, opts::Ptr{bx_nn_recurrent_opts})::Ptr{bx_module}
bx_nn_attention(features, heads, opts) = @ccall gc_safe=true libborax.bx_nn_attention(features::Int64, heads::Int64, opts::Ptr{bx_nn_attention_opts})::Ptr{bx_module}
bx_nn_transformer_block(features, heads, hidden, opts) = @ccall gc_safe=true libborax.bx_nn_transformer_block(features::Int64, heads::Int64, hidden::Int64, opts::Ptr{bx_nn_transformer_opts})::Ptr{bx_module}
bx_reshape(x, shape) = @ccall gc_safe=true libborax.bx_reshape(x::Ptr{bx_tensor}, shape::bx_shape)::Ptr{bx_tensor}
bx_flatten(x, first, last) = @ccall gc_safe=true libborax.bx_flatten(x::Ptr{bx_tensor}, first::Cint, last::Cint)::Ptr{bx_tensor}
bx_squeeze(x, axis) = @ccall gc_safe=true libborax.bx_squeeze(x::Ptr{bx_tensor}, axis::Cint)::Ptr{bx_tensor}
bx_unsqueeze(x, axis) = @ccall gc_safe=true libborax.bx_unsqueeze(x::Ptr{bx_tensor}, axis::Cint)::Ptr{bx_tensor}
bx_permute(x, order) = @ccall gc_safe=true libborax.bx_permute(x::Ptr{bx_tensor}, order::bx_axes)::Ptr{bx_tensor}
bx_transpose(x, axis_a, axis_b) = @ccall gc_safe=true libborax.bx_transpose(x::Ptr{bx_tensor}, axis_a::Cint, axis_b::Cint)::Ptr{bx_tensor}
bx_move_axis(x, from, to) = @ccall gc_safe=true libborax.bx_move_axis(x::Ptr{bx_tensor}, from::Cint, to::Cint)::Ptr{bx_tensor}
bx_broadcast(x, shape) = @ccall gc_safe=true libborax.bx_broadcast(x::Ptr{bx_tensor}, shape::bx_shape)::Ptr{bx_tensor}
bx_slice(x, axis, start, stop, step) = @ccall gc_safe=true libborax.bx_slice(x::Ptr{bx_tensor}, axis::Cint, start::Int64, stop::Int64, step::Int64)::Ptr{bx_tensor}
bx_slice_update(x, update, axis, start, stop, step) = @ccall gc_safe=true libborax.bx_slice_update(x::Ptr{bx_tensor}, update::Ptr{bx_tensor}, axis::Cint, start::Int64, stop::Int64, step::Int64)::Ptr{bx_tensor}
bx_select(x, axis, index) = @ccall gc_safe=true libborax.bx_select(x::Ptr{bx_tensor}, axis::Cint, index::Int64)::Ptr{bx_tensor}
bx_flip(x, axes) = @ccall gc_safe=true libborax.bx_flip(x::Ptr{bx_tensor}, axes::bx_axes)::Ptr{bx_tensor}
bx_roll(x, axis, shift) = @ccall gc_safe=true libborax.bx_roll(x::Ptr{bx_tensor}, axis::Cint, shift::Int64)::Ptr{bx_tensor}
bx_tile(x, repeats) = @ccall gc_safe=true libborax.bx_tile(x::Ptr{bx_tensor}, repeats::bx_shape)::Ptr{bx_tensor}
bx_concat(tensors, axis) = @ccall gc_safe=true libborax.bx_concat(tensors::bx_list, axis::Cint)::Ptr{bx_tensor}
bx_stack(tensors, axis) = @ccall gc_safe=true libborax.bx_stack(tensors::bx_list, axis::Cint)::Ptr{bx_tensor}
bx_split(x, axis, sizes, parts, count) = @ccall gc_safe=true libborax.bx_split(x::Ptr{bx_tensor}, axis::Cint, sizes::Ptr{Int64}, parts::Ptr{Ptr{bx_tensor}}, count::Csize_t)::bx_status
bx_tril(x, diagonal) = @ccall gc_safe=true libborax.bx_tril(x::Ptr{bx_tensor}, diagonal::Int64)::Ptr{bx_tensor}
bx_triu(x, diagonal) = @ccall gc_safe=true libborax.bx_triu(x::Ptr{bx_tensor}, diagonal::Int64)::Ptr{bx_tensor}
bx_cumsum(x, axis) = @ccall gc_safe=true libborax.bx_cumsum(x::Ptr{bx_tensor}, axis::Cint)::Ptr{bx_tensor}
bx_cumprod(x, axis) = @ccall gc_safe=true libborax.bx_cumprod(x::Ptr{bx_tensor}, axis::Cint)::Ptr{bx_tensor}
bx_cummax(x, axis, values, indices) = @ccall gc_safe=true libborax.bx_cummax(x::Ptr{bx_tensor}, axis::Cint, values::Ptr{Ptr{bx_tensor}}, indices::Ptr{Ptr{bx_tensor}})::bx_status
bx_cummin(x, axis, values, indices) = @ccall gc_safe=true libborax.bx_cummin(x::Ptr{bx_tensor}, axis::Cint, values::Ptr{Ptr{bx_tensor}}, indices::Ptr{Ptr{bx_tensor}})::bx_status
bx_sort(x, axis, opts) = @ccall gc_safe=true libborax.bx_sort(x::Ptr{bx_tensor}, axis::Cint, opts::Ptr{bx_sort_opts})::Ptr{bx_tensor}
bx_argsort(x, axis, opts) = @ccall gc_safe=true libborax.bx_argsort(x::Ptr{bx_tensor}, axis::Cint, opts::Ptr{bx_sort_opts})::Ptr{bx_tensor}
bx_top_k(x, axis, k, values, indices, opts) = @ccall gc_safe=true libborax.bx_top_k(x::Ptr{bx_tensor}, axis::Cint, k::Int64, values::Ptr{Ptr{bx_tensor}}, indices::Ptr{Ptr{bx_tensor}}, opts::Ptr{bx_top_k_opts})::bx_status
bx_search_sorted(sorted, values, opts) = @ccall gc_safe=true libborax.bx_search_sorted(sorted::Ptr{bx_tensor}, values::Ptr{bx_tensor}, opts::Ptr{bx_search_sorted_opts})::Ptr{bx_tensor}
bx_unique(x, values, first, inverse, counts, opts) = @ccall gc_safe=true libborax.bx_unique(x::Ptr{bx_tensor}, values::Ptr{Ptr{bx_tensor}}, first::Ptr{Ptr{bx_tensor}}, inverse::Ptr{Ptr{bx_tensor}}, counts::Ptr{Ptr{bx_tensor}}, opts::Ptr{bx_unique_opts})::bx_status
bx_erfc(x) = @ccall gc_safe=true libborax.bx_erfc(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_erfinv(x) = @ccall gc_safe=true libborax.bx_erfinv(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_lgamma(x) = @ccall gc_safe=true libborax.bx_lgamma(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_digamma(x) = @ccall gc_safe=true libborax.bx_digamma(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_nan_to_num(x, opts) = @ccall gc_safe=true libborax.bx_nan_to_num(x::Ptr{bx_tensor}, opts::Ptr{bx_nan_to_num_opts})::Ptr{bx_tensor}
bx_bitwise_and(a, b) = @ccall gc_safe=true libborax.bx_bitwise_and(a::Ptr{bx_tensor}, b::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_bitwise_or(a, b) = @ccall gc_safe=true libborax.bx_bitwise_or(a::Ptr{bx_tensor}, b::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_bitwise_xor(a, b) = @ccall gc_safe=true libborax.bx_bitwise_xor(a::Ptr{bx_tensor}, b::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_bitwise_not(x) = @ccall gc_safe=true libborax.bx_bitwise_not(x::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_shift_left(x, count) = @ccall gc_safe=true libborax.bx_shift_left(x::Ptr{bx_tensor}, count::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_shift_right(x, count) = @ccall gc_safe=true libborax.bx_shift_right(x::Ptr{bx_tensor}, count::Ptr{bx_tensor})::Ptr{bx_tensor}
bx_median(x, opts) = @ccall gc_safe=true libborax.bx_median(x::Ptr{bx_tensor}, opts::Ptr{bx_reduce_opts})::Ptr{bx_tensor}
bx_quantile(x, shares, opts) = @ccall gc_safe=true libborax.bx_quantile(x::Ptr{bx_tensor}, shares::Ptr{bx_tensor}, opts::Ptr{bx_quantile_opts})::Ptr{bx_tensor}
bx_cdist(a, b, opts) = @ccall gc_safe=true libborax.bx_cdist(a::Ptr{bx_tensor}, b::Ptr{bx_tensor}, opts::Ptr{bx_cdist_opts})::Ptr{bx_tensor}
bx_training_save(path, parts) = @ccall gc_safe=true libborax.bx_training_save(path::Cstring, parts::Ptr{bx_training_opts})::bx_status
bx_training_load(path, parts) = @ccall gc_safe=true libborax.bx_training_load(path::Cstring, parts::Ptr{bx_training_opts})::bx_status
bx_training_store(dict, parts) = @ccall gc_safe=true libborax.bx_training_store(dict::Ptr{bx_dict}, parts::Ptr{bx_training_opts})::bx_status
bx_training_restore(dict, parts) = @ccall gc_safe=true libborax.bx_training_restore(dict::Ptr{bx_dict}, parts::Ptr{bx_training_opts})::bx_status
bx_metrics_value(metrics, name) = @ccall gc_safe=true libborax.bx_metrics_value(metrics::Ptr{bx_metrics}, name::Cstring)::Cdouble
bx_task_metrics(task) = @ccall gc_safe=true libborax.bx_task_metrics(task::bx_task)::bx_metrics
bx_dataset_task(dataset) = @ccall gc_safe=true libborax.bx_dataset_task(dataset::Ptr{bx_dataset})::bx_task
bx_model_for_data(source, training, opts) = @ccall gc_safe=true libborax.bx_model_for_data(source::Cstring, training::Ptr{bx_dataset}, opts::Ptr{bx_model_for_data_opts})::Ptr{bx_module}
bx_model_head(model) = @ccall gc_safe=true libborax.bx_model_head(model::Ptr{bx_module})::Ptr{bx_module}
bx_evaluate(model, dataset, score, opts) = @ccall gc_safe=true libborax.bx_evaluate(model::Ptr{bx_module}, dataset::Ptr{bx_dataset}, score::Ptr{bx_score}, opts::Ptr{bx_evaluate_opts})::bx_status
bx_train(model, training, validation, folder, opts) = @ccall gc_safe=true libborax.bx_train(model::Ptr{bx_module}, training::Ptr{bx_dataset}, validation::Ptr{bx_dataset}, folder::Cstring, opts::Ptr{bx_train_opts})::bx_status
bx_train_check(folder, resumes, opts) = @ccall gc_safe=true libborax.bx_train_check(folder::Cstring, resumes::Ptr{Bool}, opts::Ptr{bx_train_opts})::bx_status
bx_dataset_map(dataset, function_, opts) = @ccall gc_safe=true libborax.bx_dataset_map(dataset::Ptr{bx_dataset}, function_::Ptr{Cvoid}, opts::Ptr{bx_dataset_map_opts})::Ptr{bx_dataset}
bx_dataset_filter(dataset, keeps, context) = @ccall gc_safe=true libborax.bx_dataset_filter(dataset::Ptr{bx_dataset}, keeps::Ptr{Cvoid}, context::Ptr{Cvoid})::Ptr{bx_dataset}
bx_dataset_join(datasets, count) = @ccall gc_safe=true libborax.bx_dataset_join(datasets::Ptr{Ptr{bx_dataset}}, count::Csize_t)::Ptr{bx_dataset}
bx_dataset_balance(dataset, opts) = @ccall gc_safe=true libborax.bx_dataset_balance(dataset::Ptr{bx_dataset}, opts::Ptr{bx_dataset_balance_opts})::Ptr{bx_dataset}
bx_dataset_windows(dataset, length, stride) = @ccall gc_safe=true libborax.bx_dataset_windows(dataset::Ptr{bx_dataset}, length::Int64, stride::Int64)::Ptr{bx_dataset}
bx_dataset_padded_batches(dataset, batch, fill) = @ccall gc_safe=true libborax.bx_dataset_padded_batches(dataset::Ptr{bx_dataset}, batch::Int64, fill::Cdouble)::Ptr{bx_dataset}

release(pointer::Ptr{bx_tensor}) = bx_free(pointer)
release(pointer::Ptr{bx_tape}) = bx_tape_free(pointer)
release(pointer::Ptr{bx_grads}) = bx_grads_free(pointer)
release(pointer::Ptr{bx_compiled}) = bx_compiled_free(pointer)
release(pointer::Ptr{bx_strings}) = bx_strings_free(pointer)
release(pointer::Ptr{bx_dict}) = bx_dict_free(pointer)
release(pointer::Ptr{bx_table}) = bx_table_free(pointer)
release(pointer::Ptr{bx_dataset}) = bx_dataset_free(pointer)
release(pointer::Ptr{bx_loader}) = bx_loader_free(pointer)
release(pointer::Ptr{bx_image_stream}) = bx_image_stream_free(pointer)
release(pointer::Ptr{bx_module}) = bx_module_free(pointer)
release(pointer::Ptr{bx_plateau}) = bx_plateau_free(pointer)
release(pointer::Ptr{bx_optimizer}) = bx_optimizer_free(pointer)
release(pointer::Ptr{bx_profile}) = bx_profile_free(pointer)
release(pointer::Ptr{bx_string}) = bx_string_free(pointer)
release(pointer::Ptr{bx_context}) = bx_context_free(pointer)
release(pointer::Ptr{bx_cuda_kernel}) = bx_cuda_kernel_free(pointer)
release(pointer::Ptr{bx_op}) = bx_op_free(pointer)
release(pointer::Ptr{bx_config}) = bx_config_free(pointer)
release(pointer::Ptr{bx_predictor}) = bx_predictor_free(pointer)

const OWNERS = IdSet{Any}(Any[
    bx_share,
    bx_scope_return,
    bx_from_host,
    bx_borrow,
    bx_scalar,
    bx_integer,
    bx_full,
    bx_zeros,
    bx_ones,
    bx_arange,
    bx_linspace,
    bx_eye,
    bx_cast,
    bx_to_device,
    bx_to_layout,
    bx_stop_gradient,
    bx_variable,
    bx_snapshot,
    bx_relu,
    bx_relu6,
    bx_leaky_relu,
    bx_prelu,
    bx_rrelu,
    bx_trelu,
    bx_elu,
    bx_celu,
    bx_selu,
    bx_gelu,
    bx_gelu_tanh,
    bx_silu,
    bx_hardswish,
    bx_mish,
    bx_lisht,
    bx_sigmoid,
    bx_hardsigmoid,
    bx_logsigmoid,
    bx_hardtanh,
    bx_softplus,
    bx_softsign,
    bx_logcosh,
    bx_tanhshrink,
    bx_softshrink,
    bx_glu,
    bx_softmax,
    bx_log_softmax,
    bx_attention,
    bx_attention_weights,
    bx_rotary,
    bx_conv,
    bx_conv_transpose,
    bx_pad,
    bx_unfold,
    bx_fold,
    bx_window,
    bx_sliding_windows,
    bx_stft,
    bx_istft,
    bx_spectrogram,
    bx_mel_filters,
    bx_power_to_db,
    bx_db_to_power,
    bx_record,
    bx_backward,
    bx_pullback,
    bx_grad,
    bx_grads_new,
    bx_gradient,
    bx_jacobian,
    bx_hessian,
    bx_per_sample_grads,
    bx_mapslices,
    bx_compile,
    bx_dict_new,
    bx_dict_get,
    bx_read_safetensors,
    bx_read_weights,
    bx_read_npy,
    bx_read_table,
    bx_table_values,
    bx_read_csv,
    bx_read_idx,
    bx_read_image,
    bx_decode_image,
    bx_encode_image,
    bx_list_images,
    bx_resize_image,
    bx_preprocess,
    bx_read_preprocessed,
    bx_preprocess_frames,
    bx_boxes_to_image,
    bx_maps_to_image,
    bx_dataset_from_tensors,
    bx_dataset_from_csv,
    bx_dataset_from_callback,
    bx_dataset_from_folder,
    bx_dataset_from_idx,
    bx_dataset_subset,
    bx_dataset_mask,
    bx_loader_new,
    bx_image_stream_new,
    bx_initialize,
    bx_module_share,
    bx_forward,
    bx_module_new,
    bx_schedule_factor,
    bx_plateau_new,
    bx_optimizer_new,
    bx_optimizer_scale_loss,
    bx_profile_begin,
    bx_print_to_string,
    bx_compiled_print_to_string,
    bx_profile_print_to_string,
    bx_module_summary_to_string,
    bx_ctc,
    bx_mae_loss,
    bx_mse_loss,
    bx_msle_loss,
    bx_huber_loss,
    bx_poisson_loss,
    bx_cross_entropy,
    bx_focal_loss,
    bx_kl_loss,
    bx_ctc_loss,
    bx_binary_cross_entropy,
    bx_binary_focal_loss,
    bx_hinge_loss,
    bx_squared_hinge_loss,
    bx_contrastive_loss,
    bx_dice_loss,
    bx_tversky_loss,
    bx_box_iou,
    bx_nms,
    bx_roi_align,
    bx_iou_loss,
    bx_giou_loss,
    bx_diou_loss,
    bx_ciou_loss,
    bx_complex,
    bx_polar,
    bx_real,
    bx_imag,
    bx_conj,
    bx_angle,
    bx_context_new,
    bx_cuda_compile,
    bx_op_new,
    bx_dist_join,
    bx_dist_split,
    bx_dist_all_reduce,
    bx_dist_broadcast,
    bx_dist_all_gather,
    bx_dist_concat,
    bx_dist_backward,
    bx_from_dlpack,
    bx_from_dlpack_legacy,
    bx_to_dlpack,
    bx_to_dlpack_legacy,
    bx_einsum,
    bx_add,
    bx_sub,
    bx_mul,
    bx_div,
    bx_floor_div,
    bx_mod,
    bx_fmod,
    bx_pow,
    bx_atan2,
    bx_maximum,
    bx_minimum,
    bx_clamp,
    bx_where,
    bx_add_scalar,
    bx_mul_scalar,
    bx_neg,
    bx_abs,
    bx_sign,
    bx_square,
    bx_reciprocal,
    bx_floor,
    bx_ceil,
    bx_round,
    bx_trunc,
    bx_sqrt,
    bx_rsqrt,
    bx_exp,
    bx_expm1,
    bx_log,
    bx_log1p,
    bx_erf,
    bx_sin,
    bx_cos,
    bx_tan,
    bx_asin,
    bx_acos,
    bx_atan,
    bx_sinh,
    bx_cosh,
    bx_tanh,
    bx_asinh,
    bx_acosh,
    bx_atanh,
    bx_equal,
    bx_not_equal,
    bx_less,
    bx_less_equal,
    bx_greater,
    bx_greater_equal,
    bx_isnan,
    bx_isinf,
    bx_isfinite,
    bx_logical_and,
    bx_logical_or,
    bx_logical_xor,
    bx_logical_not,
    bx_fft,
    bx_ifft,
    bx_rfft,
    bx_irfft,
    bx_config_new,
    bx_read_config,
    bx_take,
    bx_gather,
    bx_scatter,
    bx_index_scatter,
    bx_index_add,
    bx_gather_nd,
    bx_scatter_nd,
    bx_slice_at,
    bx_update_at,
    bx_one_hot,
    bx_masked_select,
    bx_take_where,
    bx_nonzero,
    bx_repeat_interleave,
    bx_bincount,
    bx_embedding,
    bx_module_copy,
    bx_to_vector,
    bx_max_pool,
    bx_max_pool_indices,
    bx_max_unpool,
    bx_mean_pool,
    bx_lp_pool,
    bx_adaptive_max_pool,
    bx_adaptive_mean_pool,
    bx_global_max_pool,
    bx_global_mean_pool,
    bx_generator,
    bx_uniform,
    bx_normal,
    bx_random_integers,
    bx_bernoulli,
    bx_permutation,
    bx_multinomial,
    bx_dropout,
    bx_resize,
    bx_pixel_shuffle,
    bx_pixel_unshuffle,
    bx_grid_sample,
    bx_rotate,
    bx_nn_chain,
    bx_nn_parallel,
    bx_nn_skip,
    bx_nn_pairwise_fusion,
    bx_nn_maxout,
    bx_nn_checkpoint,
    bx_nn_activation,
    bx_nn_function,
    bx_nn_identity,
    bx_nn_flatten,
    bx_nn_reshape,
    bx_nn_dense,
    bx_nn_bilinear,
    bx_nn_scale,
    bx_nn_conv,
    bx_nn_conv_transpose,
    bx_nn_max_pool,
    bx_nn_mean_pool,
    bx_nn_lp_pool,
    bx_nn_adaptive_max_pool,
    bx_nn_adaptive_mean_pool,
    bx_nn_global_max_pool,
    bx_nn_global_mean_pool,
    bx_nn_upsample,
    bx_nn_pixel_shuffle,
    bx_nn_batch_norm,
    bx_nn_instance_norm,
    bx_nn_group_norm,
    bx_nn_layer_norm,
    bx_nn_rms_norm,
    bx_nn_dropout,
    bx_nn_alpha_dropout,
    bx_nn_stochastic_depth,
    bx_nn_drop_block,
    bx_lbfgs,
    bx_solve,
    bx_inverse,
    bx_solve_triangular,
    bx_cholesky_solve,
    bx_least_squares,
    bx_pseudo_inverse,
    bx_det,
    bx_cholesky,
    bx_diagonal,
    bx_diag,
    bx_matmul,
    bx_linear,
    bx_model_new,
    bx_model_load,
    bx_model_unet,
    bx_batch_norm,
    bx_instance_norm,
    bx_group_norm,
    bx_layer_norm,
    bx_rms_norm,
    bx_onnx_load,
    bx_onnx_decode,
    bx_onnx_classifier,
    bx_predictor_load,
    bx_predictor_new,
    bx_predict,
    bx_predictor_prepare,
    bx_predictor_draw,
    bx_predictor_function_config,
    bx_model_open,
    bx_find_config,
    bx_class_logits,
    bx_class_log_probabilities,
    bx_draw_mask,
    bx_draw_boxes,
    bx_class_colors,
    bx_quantize,
    bx_dequantize,
    bx_matmul_integer,
    bx_conv_integer,
    bx_sum,
    bx_prod,
    bx_max,
    bx_min,
    bx_argmax,
    bx_argmin,
    bx_any,
    bx_all,
    bx_mean,
    bx_var,
    bx_std,
    bx_vector_norm,
    bx_logsumexp,
    bx_nn_embedding,
    bx_nn_embedding_bag,
    bx_nn_rnn_cell,
    bx_nn_gru_cell,
    bx_nn_lstm_cell,
    bx_nn_rnn,
    bx_nn_gru,
    bx_nn_lstm,
    bx_nn_attention,
    bx_nn_transformer_block,
    bx_reshape,
    bx_flatten,
    bx_squeeze,
    bx_unsqueeze,
    bx_permute,
    bx_transpose,
    bx_move_axis,
    bx_broadcast,
    bx_slice,
    bx_slice_update,
    bx_select,
    bx_flip,
    bx_roll,
    bx_tile,
    bx_concat,
    bx_stack,
    bx_tril,
    bx_triu,
    bx_cumsum,
    bx_cumprod,
    bx_sort,
    bx_argsort,
    bx_search_sorted,
    bx_erfc,
    bx_erfinv,
    bx_lgamma,
    bx_digamma,
    bx_nan_to_num,
    bx_bitwise_and,
    bx_bitwise_or,
    bx_bitwise_xor,
    bx_bitwise_not,
    bx_shift_left,
    bx_shift_right,
    bx_median,
    bx_quantile,
    bx_cdist,
    bx_model_for_data,
    bx_model_head,
    bx_dataset_map,
    bx_dataset_filter,
    bx_dataset_join,
    bx_dataset_balance,
    bx_dataset_windows,
    bx_dataset_padded_batches,
])

for name in names(@__MODULE__; all = true)
    startswith(lowercase(string(name)), "bx_") && @eval export $name
end

end
