"""Writes each architecture, with random weights, real widths and few layers.

A recipe writes its file and returns some feeds. The first is the one that is timed.
"""

import numpy as np
import onnx
import skl2onnx
import torch
import transformers as hf
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import float16, optimizer
from sklearn import linear_model, neural_network, pipeline, preprocessing
from torch import nn

from tests.onnx.zoo import networks

rng = np.random.default_rng(0)


def floats(*shape):
    return rng.standard_normal(shape, np.float32)


def tokens(*shape):
    return rng.integers(3, 1000, shape)


def images(side, *batches):
    return [{"pixel_values": floats(batch, 3, side, side)} for batch in batches or [1]]


def texts():
    shapes = (1, 128), (2, 17), (3, 40), (2, 9)
    return [{"input_ids": tokens(*each), "attention_mask": np.ones(each, np.int64)} for each in shapes]


class Outputs(nn.Module):
    """A model of transformers, with positional inputs and its first output."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


class WithPast(Outputs):
    def forward(self, *inputs):
        (tokens, mask, places, *past), cache = inputs, hf.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(*past[2 * layer : 2 * layer + 2], layer)
        result = self.model(tokens, attention_mask=mask, position_ids=places, past_key_values=cache)
        return result.logits, *[each for layer in cache.layers for each in (layer.keys, layer.values)]


def steps(heads, width, layers):
    """A decoder's: one token after many, several at once, and so on."""
    return [
        {
            "input_ids": tokens(1, new),
            "attention_mask": np.ones((1, old + new), np.int64),
            "position_ids": np.arange(old, old + new)[None],
            **{f"past_{at}": floats(1, heads, old, width) for at in range(2 * layers)},
        }
        for old, new in ((200, 1), (5, 7), (201, 1), (0, 30), (202, 1))
    ]


def exported(build, feeds, dynamo=False, wrapper=Outputs, **options):
    """An axis is dynamic if it differs between the feeds."""

    def recipe(path, _):
        torch.manual_seed(0)
        model, names = build(), list(feeds[0])
        model = wrapper(model, names) if isinstance(model, hf.PreTrainedModel) else model
        example = tuple(map(torch.from_numpy, feeds[:2][-1].values()))
        _enliven(model, example)
        shapes = {name: zip(*[feed[name].shape for feed in feeds], strict=True) for name in names}
        axes = {
            name: {at: "n" + "_".join(map(str, own)) for at, own in enumerate(each) if len({*own}) > 1}
            for name, each in shapes.items()
        }
        dynamic = [dict.fromkeys(each, torch.export.Dim.DYNAMIC) for each in axes.values()]
        dynamic = (tuple(dynamic),) if isinstance(model, Outputs) else tuple(dynamic)
        more = {"dynamic_shapes": dynamic if len(feeds) > 1 else None} if dynamo else {"dynamic_axes": axes}
        more |= {"dynamo": dynamo, "external_data": False, "verbose": False}
        torch.onnx.export(model.eval(), example, path, input_names=names, **more | options)
        return feeds

    return recipe


@torch.no_grad()
def _enliven(model, example):
    """Exporters drop biases of zero, and untrained batch norms let the activations vanish."""
    for each in model.parameters():
        each += torch.randn_like(each) * 0.02 * (each.ndim == 1)
    norms = [each for each in model.eval().modules() if isinstance(each, nn.BatchNorm2d)]
    for each in norms:
        each.momentum, each.training = 1.0, True
    if norms:
        model(*example)


def converted(name, convert):
    """From another of these, with its feeds."""

    def recipe(path, made):
        source, feeds = made(name)
        convert(source, path, feeds)
        return feeds

    return recipe


def statically(form, **options):
    def convert(source, path, feeds):
        class Samples(quantization.CalibrationDataReader):
            left = iter(feeds)

            def get_next(self):
                return next(self.left, None)

        quantization.quantize_static(source, path, Samples(), quantization.QuantFormat[form], **options)

    return convert


def dynamically(source, path, _):
    quantization.quantize_dynamic(source, path)


def in_4_bits(source, path, _):
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True, accuracy_level=4)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


def in_float16(source, path, _):
    onnx.save(float16.convert_float_to_float16(onnx.load(source), keep_io_types=True), path)


def fused(source, path, _):
    optimizer.optimize_model(str(source), "bert", opt_level=0).save_model_to_file(str(path))


def fitted(*stages, labels=("ant", "bee", "cat")):
    def recipe(path, _):
        x = floats(200, 64)
        model = pipeline.make_pipeline(*stages).fit(x, np.array(labels)[x[:, :3].argmax(1)])
        onnx.save(skl2onnx.to_onnx(model, x[:1]), path)
        return [{"X": floats(rows, 64)} for rows in (256, 1, 7)]

    return recipe


def of(kind, head="Model", **sizes):
    return lambda: getattr(hf, kind + head)(getattr(hf, kind + "Config")(**sizes))


CLASSES, LANGUAGE = "ForImageClassification", "ForCausalLM"
TWO = {"num_hidden_layers": 2, "hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 1536}
TEXT = {**TWO, "vocab_size": 4000}
SENTENCES = [{"tokens": tokens(*each)} for each in ((1, 100), (2, 9), (1, 37), (8, 20))]
RESNET = of("ResNet", CLASSES, depths=[1, 1, 2, 1], num_labels=100)
LLAMA = of("Llama", LANGUAGE, **TEXT, num_key_value_heads=2)
UNSIGNED = {"activation_type": quantization.QuantType.QUInt8}

RECIPES = {
    "detector": exported(networks.Detector, images(320, 1, 2)),
    "unet": exported(networks.UNet, [{"x": floats(1, 3, side, side)} for side in (256, 64, 96)], True),
    "denoiser": exported(networks.Denoiser, [{"x": floats(1, 4, 32, 32), "time": floats(1)}]),
    "stylist": exported(networks.Stylist, images(192)),
    "shuffler": exported(networks.Shuffler, images(224)),
    "lstm": exported(lambda: networks.Tagger(nn.LSTM), SENTENCES),
    "gru": exported(lambda: networks.Tagger(nn.GRU, 64), SENTENCES),
    "recommender": exported(
        networks.Recommender, [{"numbers": floats(n, 13), "categories": tokens(n, 8)} for n in (128, 3, 1)]
    ),
    "resnet": exported(RESNET, images(224, 1, 2)),
    "mobilenet": exported(of("MobileNetV2", CLASSES, tf_padding=False, num_labels=100), images(224)),
    "efficientnet": exported(
        of("EfficientNet", CLASSES, width_coefficient=1.0, depth_coefficient=0.5, hidden_dim=1280),
        images(224),
    ),
    "convnext": exported(of("ConvNext", CLASSES, depths=[1, 1, 2, 1]), images(224, 1, 2), True),
    "swin": exported(of("Swin", CLASSES, depths=[2, 2], num_heads=[3, 6]), images(224)),
    "segformer": exported(of("Segformer", "ForSemanticSegmentation", depths=[1] * 4), images(256)),
    "bert": exported(of("Bert", **TEXT), texts()),
    "deberta": exported(
        of("DebertaV2", **TEXT, relative_attention=True, position_buckets=256, pos_att_type=["p2c", "c2p"]),
        texts(),
    ),
    "t5": exported(
        of("T5", vocab_size=4000, num_layers=2),
        [each | {"decoder_input_ids": each["input_ids"][:, ::2].copy()} for each in texts()],
    ),
    "wav2vec2": exported(
        of("Wav2Vec2", "ForCTC", **TWO), [{"input_values": floats(1, n)} for n in (16000, 4000, 5555)]
    ),
    "gpt2": exported(of("GPT2", "LMHeadModel", **TEXT), steps(6, 64, 2), wrapper=WithPast),
    "llama": exported(LLAMA, steps(2, 64, 2), True, WithPast),
    "llama_opset_23": exported(LLAMA, steps(2, 64, 2), True, WithPast, opset_version=23),
    "llama_int4": converted("llama", in_4_bits),
    "bert_fused": converted("bert", fused),
    "bert_float16": converted("bert", in_float16),
    "bert_dynamic": converted("bert", dynamically),
    "bert_qdq": converted("bert", statically("QDQ", op_types_to_quantize=["MatMul"])),
    "lstm_dynamic": converted("lstm", dynamically),
    "resnet_float16": converted("resnet", in_float16),
    "resnet_dynamic": converted("resnet", dynamically),
    "resnet_qdq": converted("resnet", statically("QDQ", per_channel=True)),
    "resnet_qlinear": converted("resnet", statically("QOperator", **UNSIGNED)),
    "mobilenet_qdq": converted("mobilenet", statically("QDQ", per_channel=True, **UNSIGNED)),
    "detector_qdq": converted("detector", statically("QDQ", **UNSIGNED)),
    "logistic": fitted(preprocessing.StandardScaler(), linear_model.LogisticRegression()),
    "ridge": fitted(preprocessing.MinMaxScaler(), linear_model.Ridge(), labels=(0.5, 1.0, 3.0)),
    "perceptron": fitted(neural_network.MLPClassifier((256, 128), max_iter=5), labels=(4, 5, 6)),
}
