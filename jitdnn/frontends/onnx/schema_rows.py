"""Written by tools/list_schemas.py from the `onnx` package. `schemas` explains the rows."""

# ruff: noqa: E501

NEWEST = {"": 29, "ai.onnx.ml": 5}
ROWS = """
Abs 7 1 1 0
Acos 7 1 1 0
Acosh 9 1 1 0
Add 7 11 1 0
AffineGrid 20 11 1 0 align_corners:2
And 7 11 1 -
ArgMax 7 1 1 - axis:2 keepdims:2
ArgMax 12 1 1 - axis:2 keepdims:2 select_last_index:2
ArgMin 7 1 1 - axis:2 keepdims:2
ArgMin 12 1 1 - axis:2 keepdims:2 select_last_index:2
Asin 7 1 1 0
Asinh 9 1 1 0
Atan 7 1 1 0
Atanh 9 1 1 0
Attention 23 111??? 1??? 0020 is_causal:2 kv_num_heads:2 q_num_heads:2 qk_matmul_output_mode:2 scale:1 softcap:1 softmax_precision:2
Attention 24 111???? 1??? 0020 is_causal:2 kv_num_heads:2 q_num_heads:2 qk_matmul_output_mode:2 scale:1 softcap:1 softmax_precision:2
Attention 25 111???? 1??? 0020 is_causal:2 kv_num_heads:2 left_window_size:2 q_num_heads:2 qk_matmul_output_mode:2 right_window_size:2 scale:1 softcap:1 softmax_precision:2
AveragePool 7 1 1 0 auto_pad:3 count_include_pad:2 kernel_shape!7 pads:7 strides:7
AveragePool 10 1 1 0 auto_pad:3 ceil_mode:2 count_include_pad:2 kernel_shape!7 pads:7 strides:7
AveragePool 19 1 1 0 auto_pad:3 ceil_mode:2 count_include_pad:2 dilations:7 kernel_shape!7 pads:7 strides:7
BatchNormalization 7 11111 1???? 00000 epsilon:1 momentum:1 spatial:2
BatchNormalization 9 11111 1???? 00000 epsilon:1 momentum:1
BatchNormalization 14 11111 1?? 033 epsilon:1 momentum:1 training_mode:2
Bernoulli 15 1 1 - dtype:2 seed:1
BitCast 26 1 1 - to!2
BitShift 11 11 1 0 direction!3
BitwiseAnd 18 11 1 0
BitwiseNot 18 1 1 0
BitwiseOr 18 11 1 0
BitwiseXor 18 11 1 0
BlackmanWindow 17 1 1 - output_datatype:2 periodic:2
Cast 7 1 1 - to!2
Cast 19 1 1 - saturate:2 to!2
Cast 24 1 1 - round_mode:3 saturate:2 to!2
CastLike 15 11 1 1
CastLike 19 11 1 1 saturate:2
CastLike 24 11 1 1 round_mode:3 saturate:2
CausalConvWithState 27 11?? 11 00 activation:3
CausalConvWithState 29 11?? 11 00 activation:3 dilation:2
Ceil 7 1 1 0
Celu 12 1 1 0 alpha:1
CenterCropPad 18 11 1 0 axes:7
Clip 7 1 1 0 max:1 min:1
Clip 11 1?? 1 0
Col2Im 18 111 1 0 dilations:7 pads:7 strides:7
Compress 9 11 1 0 axis:2
Concat 7 1* 1 0 axis!2
ConcatFromSequence 11 1 1 - axis!2 new_axis:2
Constant 7 - 1 - value!4
Constant 11 - 1 - sparse_value:11 value:4
Constant 12 - 1 - sparse_value:11 value:4 value_float:1 value_floats:6 value_int:2 value_ints:7 value_string:3 value_strings:8
ConstantOfShape 9 1 1 - value:4
Conv 7 11? 1 0 auto_pad:3 dilations:7 group:2 kernel_shape:7 pads:7 strides:7
ConvInteger 10 11?? 1 - auto_pad:3 dilations:7 group:2 kernel_shape:7 pads:7 strides:7
ConvTranspose 7 11? 1 0 auto_pad:3 dilations:7 group:2 kernel_shape:7 output_padding:7 output_shape:7 pads:7 strides:7
Cos 7 1 1 0
Cosh 9 1 1 0
CumProd 26 11 1 0 exclusive:2 reverse:2
CumSum 11 11 1 0 exclusive:2 reverse:2
DFT 17 1? 1 0 axis:2 inverse:2 onesided:2
DFT 20 1?? 1 0 inverse:2 onesided:2
DeformConv 19 111?? 1 0 dilations:7 group:2 kernel_shape:7 offset_group:2 pads:7 strides:7
DepthToSpace 7 1 1 0 blocksize!2
DepthToSpace 11 1 1 0 blocksize!2 mode:3
DequantizeLinear 10 11? 1 -
DequantizeLinear 13 11? 1 - axis:2
DequantizeLinear 19 11? 1 1 axis:2
DequantizeLinear 21 11? 1 1 axis:2 block_size:2
DequantizeLinear 23 11? 1 - axis:2 block_size:2 output_dtype:2
DequantizePacked 29 1 1 - format!3 output_dtype:2 shape!7
Det 11 1 1 0
Div 7 11 1 0
Dropout 7 1 1? 00 ratio:1
Dropout 10 1 1? 0- ratio:1
Dropout 12 1?? 1? 02 seed:2
DynamicQuantizeLinear 11 1 111 ---
Einsum 12 1* 1 0 equation!3
Elu 7 1 1 0 alpha:1
Equal 7 11 1 -
Erf 9 1 1 0
Exp 7 1 1 0
Expand 8 11 1 0
Expm1 29 1 1 0
EyeLike 9 1 1 - dtype:2 k:2
Flatten 7 1 1 0 axis:2
Floor 7 1 1 0
GRU 7 111??? ?? 00 activation_alpha:6 activation_beta:6 activations:8 clip:1 direction:3 hidden_size:2 linear_before_reset:2
GRU 14 111??? ?? 00 activation_alpha:6 activation_beta:6 activations:8 clip:1 direction:3 hidden_size:2 layout:2 linear_before_reset:2
Gather 7 11 1 0 axis:2
GatherElements 11 11 1 0 axis:2
GatherND 11 11 1 0
GatherND 12 11 1 0 batch_dims:2
GeGLU 29 11 1 0 approximate:3
Gelu 20 1 1 0 approximate:3
Gemm 7 111 1 0 alpha:1 beta:1 transA:2 transB:2
Gemm 11 11? 1 0 alpha:1 beta:1 transA:2 transB:2
GlobalAveragePool 7 1 1 0
GlobalLpPool 7 1 1 0 p:2
GlobalMaxPool 7 1 1 0
Greater 7 11 1 -
GreaterOrEqual 12 11 1 -
GridSample 16 11 1 0 align_corners:2 mode:3 padding_mode:3
GroupNormalization 18 deprecated
GroupNormalization 21 111 1 0 epsilon:1 num_groups!2 stash_type:2
GroupedMatMul 29 111? 1 0 transB:2
HammingWindow 17 1 1 - output_datatype:2 periodic:2
HammingWindow 29 1 1 - alpha:1 beta:1 output_datatype:2 periodic:2
HannWindow 17 1 1 - output_datatype:2 periodic:2
HardSigmoid 7 1 1 0 alpha:1 beta:1
HardSwish 14 1 1 0
Hardmax 7 1 1 0 axis:2
Identity 7 1 1 0
If 7 1 1* - else_branch!5 then_branch!5
ImageDecoder 20 1 1 - pixel_format:3
InstanceNormalization 7 111 1 0 epsilon:1
IsInf 10 1 1 - detect_negative:2 detect_positive:2
IsNaN 9 1 1 -
LRN 7 1 1 0 alpha:1 beta:1 bias:1 size!2
LSTM 7 111????? ??? 000 activation_alpha:6 activation_beta:6 activations:8 clip:1 direction:3 hidden_size:2 input_forget:2
LSTM 14 111????? ??? 000 activation_alpha:6 activation_beta:6 activations:8 clip:1 direction:3 hidden_size:2 input_forget:2 layout:2
LayerNormalization 17 11? 1?? 0-- axis:2 epsilon:1 stash_type:2
LeakyRelu 7 1 1 0 alpha:1
Less 7 11 1 -
LessOrEqual 12 11 1 -
LinearAttention 27 111??? 11 03 chunk_size:2 kv_num_heads!2 q_num_heads!2 scale:1 update_rule:3
LinearAttention 29 111??? 11? 033 chunk_size:2 kv_num_heads!2 q_num_heads!2 scale:1 update_rule:3 v_num_heads:2
Log 7 1 1 0
Log1p 29 1 1 0
LogCumSumExp 29 1 1 0 axis:2
LogSoftmax 7 1 1 0 axis:2
Loop 7 ??1* 1* 2 body!5
Loop 11 ??* 1* 2 body!5
LpNormalization 7 1 1 0 axis:2 p:2
LpPool 7 1 1 0 auto_pad:3 kernel_shape!7 p:2 pads:7 strides:7
LpPool 18 1 1 0 auto_pad:3 ceil_mode:2 dilations:7 kernel_shape!7 p:2 pads:7 strides:7
MatMul 7 11 1 0
MatMulInteger 10 11?? 1 -
Max 7 1* 1 0
MaxPool 7 1 1 0 auto_pad:3 kernel_shape!7 pads:7 strides:7
MaxPool 8 1 1? 0- auto_pad:3 kernel_shape!7 pads:7 storage_order:2 strides:7
MaxPool 10 1 1? 0- auto_pad:3 ceil_mode:2 dilations:7 kernel_shape!7 pads:7 storage_order:2 strides:7
MaxRoiPool 7 11 1 0 pooled_shape!7 spatial_scale:1
MaxUnpool 9 11? 1 0 kernel_shape!7 pads:7 strides:7
Mean 7 1* 1 0
MeanVarianceNormalization 9 1 1 0 axes:7
MeanVarianceNormalization 29 1 1 0 axes:7 epsilon:1
MelWeightMatrix 17 11111 1 - output_datatype:2
Min 7 1* 1 0
Mish 18 1 1 0
Mod 10 11 1 0 fmod:2
Mul 7 11 1 0
Multinomial 7 1 1 - dtype:2 sample_size:2 seed:1
Neg 7 1 1 0
NegativeLogLikelihoodLoss 12 11? 1 0 ignore_index:2 reduction:3
NonMaxSuppression 10 11??? 1 - center_point_box:2
NonZero 9 1 1 -
Not 7 1 1 0
OneHot 9 111 1 2 axis:2
Optional 15 ? 1 - type:13
OptionalGetElement 15 1 1 -
OptionalHasElement 15 1 1 -
OptionalHasElement 18 ? 1 -
Or 7 11 1 -
PRelu 7 11 1 0
Pack 29 1 1 - axis:2 bits:2 group_size:2 output_type:2 radix:2
Pad 7 1 1 0 mode:3 pads!7 value:1
Pad 11 11? 1 0 mode:3
Pad 18 11?? 1 0 mode:3
Pow 7 11 1 0
QLinearConv 10 11111111? 1 7 auto_pad:3 dilations:7 group:2 kernel_shape:7 pads:7 strides:7
QLinearMatMul 10 11111111 1 7
QuantizeLinear 10 11? 1 2
QuantizeLinear 13 11? 1 2 axis:2
QuantizeLinear 19 11? 1 2 axis:2 saturate:2
QuantizeLinear 21 11? 1 2 axis:2 block_size:2 output_dtype:2 saturate:2
QuantizeLinear 23 11? 1 2 axis:2 block_size:2 output_dtype:2 precision:2 saturate:2
RMSNormalization 23 11 1 1 axis:2 epsilon:1 stash_type:2
RNN 7 111??? ?? 00 activation_alpha:6 activation_beta:6 activations:8 clip:1 direction:3 hidden_size:2
RNN 14 111??? ?? 00 activation_alpha:6 activation_beta:6 activations:8 clip:1 direction:3 hidden_size:2 layout:2
RandomNormal 7 - 1 - dtype:2 mean:1 scale:1 seed:1 shape!7
RandomNormalLike 7 1 1 - dtype:2 mean:1 scale:1 seed:1
RandomUniform 7 - 1 - dtype:2 high:1 low:1 seed:1 shape!7
RandomUniformLike 7 1 1 - dtype:2 high:1 low:1 seed:1
Range 11 111 1 0
Range 27 111 1 0 stash_type:2
Reciprocal 7 1 1 0
ReduceL1 7 1 1 0 axes:7 keepdims:2
ReduceL1 18 1? 1 0 keepdims:2 noop_with_empty_axes:2
ReduceL2 7 1 1 0 axes:7 keepdims:2
ReduceL2 18 1? 1 0 keepdims:2 noop_with_empty_axes:2
ReduceLogSum 7 1 1 0 axes:7 keepdims:2
ReduceLogSum 18 1? 1 0 keepdims:2 noop_with_empty_axes:2
ReduceLogSumExp 7 1 1 0 axes:7 keepdims:2
ReduceLogSumExp 18 1? 1 0 keepdims:2 noop_with_empty_axes:2
ReduceMax 7 1 1 0 axes:7 keepdims:2
ReduceMax 18 1? 1 0 keepdims:2 noop_with_empty_axes:2
ReduceMean 7 1 1 0 axes:7 keepdims:2
ReduceMean 18 1? 1 0 keepdims:2 noop_with_empty_axes:2
ReduceMin 7 1 1 0 axes:7 keepdims:2
ReduceMin 18 1? 1 0 keepdims:2 noop_with_empty_axes:2
ReduceProd 7 1 1 0 axes:7 keepdims:2
ReduceProd 18 1? 1 0 keepdims:2 noop_with_empty_axes:2
ReduceSum 7 1 1 0 axes:7 keepdims:2
ReduceSum 13 1? 1 0 keepdims:2 noop_with_empty_axes:2
ReduceSumSquare 7 1 1 0 axes:7 keepdims:2
ReduceSumSquare 18 1? 1 0 keepdims:2 noop_with_empty_axes:2
RegexFullMatch 20 1 1 - pattern:3
Relu 7 1 1 0
Reshape 7 11 1 0
Reshape 14 11 1 0 allowzero:2
Resize 10 11 1 0 mode:3
Resize 11 111? 1 0 coordinate_transformation_mode:3 cubic_coeff_a:1 exclude_outside:2 extrapolation_value:1 mode:3 nearest_mode:3
Resize 13 1??? 1 0 coordinate_transformation_mode:3 cubic_coeff_a:1 exclude_outside:2 extrapolation_value:1 mode:3 nearest_mode:3
Resize 18 1??? 1 0 antialias:2 axes:7 coordinate_transformation_mode:3 cubic_coeff_a:1 exclude_outside:2 extrapolation_value:1 keep_aspect_ratio_policy:3 mode:3 nearest_mode:3
ReverseSequence 10 11 1 0 batch_axis:2 time_axis:2
RoiAlign 10 111 1 0 mode:3 output_height:2 output_width:2 sampling_ratio:2 spatial_scale:1
RoiAlign 16 111 1 0 coordinate_transformation_mode:3 mode:3 output_height:2 output_width:2 sampling_ratio:2 spatial_scale:1
RotaryEmbedding 23 111? 1 0 interleaved:2 num_heads:2 rotary_embedding_dim:2
Round 11 1 1 0
STFT 17 11?? 1 0 onesided:2
Scan 8 ?1* 1* 1 body!5 directions:7 num_scan_inputs!2
Scan 9 1* 1* 0 body!5 num_scan_inputs!2 scan_input_axes:7 scan_input_directions:7 scan_output_axes:7 scan_output_directions:7
Scatter 9 111 1 0 axis:2
Scatter 11 deprecated
ScatterElements 11 111 1 0 axis:2
ScatterElements 16 111 1 0 axis:2 reduction:3
ScatterND 11 111 1 0
ScatterND 16 111 1 0 reduction:3
Selu 7 1 1 0 alpha:1 gamma:1
SequenceAt 11 11 1 -
SequenceConstruct 11 1* 1 -
SequenceEmpty 11 - 1 - dtype:2
SequenceErase 11 1? 1 0
SequenceInsert 11 11? 1 0
SequenceLength 11 1 1 -
SequenceMap 17 1* 1* 0 body!5
Shape 7 1 1 -
Shape 15 1 1 - end:2 start:2
Shrink 9 1 1 0 bias:1 lambd:1
Sigmoid 7 1 1 0
Sign 9 1 1 0
Sin 7 1 1 0
Sinh 9 1 1 0
Size 7 1 1 -
Slice 7 1 1 0 axes:7 ends!7 starts!7
Slice 10 111?? 1 0
Softmax 7 1 1 0 axis:2
SoftmaxCrossEntropyLoss 12 11? 1? 00 ignore_index:2 reduction:3
Softplus 7 1 1 0
Softsign 7 1 1 0
SpaceToDepth 7 1 1 0 blocksize!2
SpaceToDepth 28 1 1 0 blocksize!2 mode:3
Split 7 1 1* 0 axis:2 split:7
Split 13 1? 1* 0 axis:2
Split 18 1? 1* 0 axis:2 num_outputs:2
SplitToSequence 11 1? 1 - axis:2 keepdims:2
Sqrt 7 1 1 0
Squeeze 7 1 1 0 axes:7
Squeeze 13 1? 1 0
StringConcat 20 11 1 0
StringNormalizer 10 1 1 - case_change_action:3 is_case_sensitive:2 locale:3 stopwords:8
StringSplit 20 1 11 -- delimiter:3 maxsplit:2
Sub 7 11 1 0
Sum 7 1* 1 0
SwiGLU 28 11 1 0 alpha:1
Swish 24 1 1 0 alpha:1
Tan 7 1 1 0
Tanh 7 1 1 0
TensorScatter 24 11? 1 0 axis:2 mode:3
TfIdfVectorizer 9 1 1 - max_gram_length!2 max_skip_count!2 min_gram_length!2 mode!3 ngram_counts!7 ngram_indexes!7 pool_int64s:7 pool_strings:8 weights:6
ThresholdedRelu 10 1 1 0 alpha:1
Tile 7 11 1 0
TopK 7 1 11 0- axis:2 k!2
TopK 10 11 11 0- axis:2
TopK 11 11 11 0- axis:2 largest:2 sorted:2
Transpose 7 1 1 0 perm:7
Trilu 14 1? 1 0 upper:2
Unique 11 1 1??? 0--- axis:2 sorted:2
Unpack 29 11 1 - axis:2 bits:2 group_size:2 radix:2
Unsqueeze 7 1 1 0 axes!7
Unsqueeze 13 11 1 0
Upsample 7 1 1 0 mode:3 scales!6
Upsample 9 11 1 0 mode:3
Upsample 10 deprecated
Where 9 111 1 1
Xor 7 11 1 -
ml.ArrayFeatureExtractor 1 11 1 0
ml.Binarizer 1 1 1 0 threshold:1
ml.CastMap 1 1 1 - cast_to:3 map_form:3 max_map:2
ml.CategoryMapper 1 1 1 - cats_int64s:7 cats_strings:8 default_int64:2 default_string:3
ml.DictVectorizer 1 1 1 - int64_vocabulary:7 string_vocabulary:8
ml.FeatureVectorizer 1 1* 1 - inputdimensions:7
ml.Imputer 1 1 1 0 imputed_value_floats:6 imputed_value_int64s:7 replaced_value_float:1 replaced_value_int64:2
ml.LabelEncoder 1 1 1 - classes_strings:8 default_int64:2 default_string:3
ml.LabelEncoder 2 1 1 - default_float:1 default_int64:2 default_string:3 keys_floats:6 keys_int64s:7 keys_strings:8 values_floats:6 values_int64s:7 values_strings:8
ml.LabelEncoder 4 1 1 - default_float:1 default_int64:2 default_string:3 default_tensor:4 keys_floats:6 keys_int64s:7 keys_strings:8 keys_tensor:4 values_floats:6 values_int64s:7 values_strings:8 values_tensor:4
ml.LinearClassifier 1 1 11 -- classlabels_ints:7 classlabels_strings:8 coefficients!6 intercepts:6 multi_class:2 post_transform:3
ml.LinearRegressor 1 1 1 - coefficients:6 intercepts:6 post_transform:3 targets:2
ml.Normalizer 1 1 1 - norm:3
ml.OneHotEncoder 1 1 1 - cats_int64s:7 cats_strings:8 zeros:2
ml.SVMClassifier 1 1 11 -- classlabels_ints:7 classlabels_strings:8 coefficients:6 kernel_params:6 kernel_type:3 post_transform:3 prob_a:6 prob_b:6 rho:6 support_vectors:6 vectors_per_class:7
ml.SVMRegressor 1 1 1 - coefficients:6 kernel_params:6 kernel_type:3 n_supports:2 one_class:2 post_transform:3 rho:6 support_vectors:6
ml.Scaler 1 1 1 - offset:6 scale:6
ml.TreeEnsemble 5 1 1 0 aggregate_function:2 leaf_targetids!7 leaf_weights!4 membership_values:4 n_targets:2 nodes_falseleafs!7 nodes_falsenodeids!7 nodes_featureids!7 nodes_hitrates:4 nodes_missing_value_tracks_true:7 nodes_modes!4 nodes_splits!4 nodes_trueleafs!7 nodes_truenodeids!7 post_transform:2 tree_roots!7
ml.TreeEnsembleClassifier 1 1 11 -- base_values:6 class_ids:7 class_nodeids:7 class_treeids:7 class_weights:6 classlabels_int64s:7 classlabels_strings:8 nodes_falsenodeids:7 nodes_featureids:7 nodes_hitrates:6 nodes_missing_value_tracks_true:7 nodes_modes:8 nodes_nodeids:7 nodes_treeids:7 nodes_truenodeids:7 nodes_values:6 post_transform:3
ml.TreeEnsembleClassifier 3 1 11 -- base_values:6 base_values_as_tensor:4 class_ids:7 class_nodeids:7 class_treeids:7 class_weights:6 class_weights_as_tensor:4 classlabels_int64s:7 classlabels_strings:8 nodes_falsenodeids:7 nodes_featureids:7 nodes_hitrates:6 nodes_hitrates_as_tensor:4 nodes_missing_value_tracks_true:7 nodes_modes:8 nodes_nodeids:7 nodes_treeids:7 nodes_truenodeids:7 nodes_values:6 nodes_values_as_tensor:4 post_transform:3
ml.TreeEnsembleClassifier 5 deprecated
ml.TreeEnsembleRegressor 1 1 1 - aggregate_function:3 base_values:6 n_targets:2 nodes_falsenodeids:7 nodes_featureids:7 nodes_hitrates:6 nodes_missing_value_tracks_true:7 nodes_modes:8 nodes_nodeids:7 nodes_treeids:7 nodes_truenodeids:7 nodes_values:6 post_transform:3 target_ids:7 target_nodeids:7 target_treeids:7 target_weights:6
ml.TreeEnsembleRegressor 3 1 1 - aggregate_function:3 base_values:6 base_values_as_tensor:4 n_targets:2 nodes_falsenodeids:7 nodes_featureids:7 nodes_hitrates:6 nodes_hitrates_as_tensor:4 nodes_missing_value_tracks_true:7 nodes_modes:8 nodes_nodeids:7 nodes_treeids:7 nodes_truenodeids:7 nodes_values:6 nodes_values_as_tensor:4 post_transform:3 target_ids:7 target_nodeids:7 target_treeids:7 target_weights:6 target_weights_as_tensor:4
ml.TreeEnsembleRegressor 5 deprecated
ml.ZipMap 1 1 1 - classlabels_int64s:7 classlabels_strings:8
"""
