"""Healthy training steps of public architectures, small enough to compile in about a minute.

Each builder returns a module whose forward gives the loss, and its arguments.
"""

import torch
import torch.nn.functional as F

PROGRAMS = {}
PRETRAINED = {}
VOCABULARY = 512


class Step(torch.nn.Module):
    """A loss of a network, under autocast unless `dtype` is None."""

    def __init__(self, net, loss, dtype=torch.bfloat16):
        super().__init__()
        self.net, self.loss, self.dtype = net.train(), loss, dtype

    def forward(self, *inputs):
        device = inputs[0].device.type
        with torch.autocast(device, self.dtype or torch.bfloat16, enabled=self.dtype is not None):
            loss = self.loss(self.net, *inputs)
        return loss * 1024 if self.dtype == torch.float16 else loss


def tokens(vocabulary=VOCABULARY, length=32):
    return torch.randint(5, vocabulary, (4, length))


def images(size=32, batch=8):
    return torch.randn(batch, 3, size, size)


def labels(*shape):
    return torch.randint(10, shape)


def causal_loss(net, ids):
    return net(input_ids=ids, labels=ids, use_cache=False).loss


def masked_loss(net, ids):
    return net(input_ids=ids, labels=ids).loss


def class_loss(net, x, y):
    return F.cross_entropy(net(x), y)


def hub_model(family, kind, **settings):
    import transformers

    config = getattr(transformers, f"{family}Config")(**settings)
    return getattr(transformers, f"{family}{kind}")(config)


ENCODER = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
TEXT = ENCODER | {"vocab_size": VOCABULARY}
DECODER = TEXT | {"num_key_value_heads": 2, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SEQ2SEQ = {
    "vocab_size": VOCABULARY,
    "d_model": 64,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_attention_heads": 4,
    "decoder_attention_heads": 4,
    "encoder_ffn_dim": 128,
    "decoder_ffn_dim": 128,
}


def language(name, family, kind, settings, loss=causal_loss, dtype=torch.bfloat16, weights=None):
    def build():
        net = hub_model(family, kind, **settings)
        return Step(net.to(weights) if weights else net, loss, None if weights else dtype), (
            tokens(),
        )

    PROGRAMS[name] = build


language("gpt_neox", "GPTNeoX", "ForCausalLM", TEXT)
language(
    "opt",
    "OPT",
    "ForCausalLM",
    TEXT | {"ffn_dim": 128, "word_embed_proj_dim": 64, "layerdrop": 0.0},
)
language(
    "bloom",
    "Bloom",
    "ForCausalLM",
    {"vocab_size": VOCABULARY, "hidden_size": 64, "n_layer": 2, "n_head": 4},
)
language(
    "mistral_bf16",
    "Mistral",
    "ForCausalLM",
    DECODER | {"sliding_window": 8},
    weights=torch.bfloat16,
)
language("qwen3", "Qwen3", "ForCausalLM", DECODER | {"head_dim": 16})
language("gemma2_bf16", "Gemma2", "ForCausalLM", DECODER | {"head_dim": 16}, weights=torch.bfloat16)
language("phi_fp16", "Phi", "ForCausalLM", DECODER, dtype=torch.float16)
language(
    "falcon_fp32",
    "Falcon",
    "ForCausalLM",
    {k: v for k, v in TEXT.items() if k != "intermediate_size"},
    dtype=None,
)
language(
    "mixtral_moe",
    "Mixtral",
    "ForCausalLM",
    DECODER | {"num_local_experts": 4, "num_hidden_layers": 1},
)
language(
    "olmoe_moe",
    "Olmoe",
    "ForCausalLM",
    DECODER | {"num_experts": 4, "num_experts_per_tok": 2, "num_hidden_layers": 1},
)
language("bert", "Bert", "ForMaskedLM", TEXT, masked_loss)
language("albert", "Albert", "ForMaskedLM", TEXT | {"embedding_size": 32}, masked_loss)
language(
    "electra_fp16",
    "Electra",
    "ForMaskedLM",
    TEXT | {"embedding_size": 32},
    masked_loss,
    torch.float16,
)
language("bart", "Bart", "ForConditionalGeneration", SEQ2SEQ)
language(
    "t5",
    "T5",
    "ForConditionalGeneration",
    {
        "vocab_size": VOCABULARY,
        "d_model": 64,
        "d_kv": 16,
        "d_ff": 128,
        "num_layers": 1,
        "num_heads": 4,
        "decoder_start_token_id": 0,
    },
)


def program(build):
    PROGRAMS[build.__name__] = build
    return build


def speech_loss(net, features, ids):
    return net(input_features=features, labels=ids, use_cache=False).loss


@program
def whisper():
    ids = {f"{name}_token_id": 1 for name in ("pad", "bos", "eos", "decoder_start")}
    net = hub_model(
        "Whisper",
        "ForConditionalGeneration",
        **SEQ2SEQ,
        **ids,
        num_mel_bins=16,
        max_source_positions=32,
    )
    return Step(net, speech_loss), (torch.randn(4, 16, 64), tokens(length=12))


@program
def wav2vec2():
    convolutions = {
        "conv_dim": (32, 32),
        "conv_stride": (5, 2),
        "conv_kernel": (10, 3),
        "num_conv_pos_embeddings": 16,
    }
    net = hub_model(
        "Wav2Vec2",
        "ForSequenceClassification",
        **ENCODER,
        **convolutions,
        num_labels=10,
        layerdrop=0.0,
        mask_time_prob=0.0,
    )
    return Step(net, lambda net, x, y: net(x, labels=y).loss), (torch.randn(4, 400), labels(4))


@program
def audio_spectrogram_transformer():
    net = hub_model(
        "AST", "ForAudioClassification", **ENCODER, max_length=48, num_mel_bins=32, num_labels=10
    )
    return Step(net, lambda net, x, y: net(x, labels=y).loss), (torch.randn(4, 48, 32), labels(4))


@program
def clip():
    net = hub_model(
        "CLIP",
        "Model",
        text_config=TEXT | {"num_hidden_layers": 1},
        vision_config=ENCODER | {"image_size": 32, "patch_size": 8, "num_hidden_layers": 1},
        projection_dim=32,
    )
    return Step(net, lambda net, ids, x: net(ids, x, return_loss=True).loss), (
        tokens(),
        images(batch=4),
    )


@program
def segformer():
    stages = {
        "depths": [1, 1],
        "sr_ratios": [2, 1],
        "hidden_sizes": [16, 32],
        "patch_sizes": [7, 3],
        "strides": [4, 2],
        "num_attention_heads": [1, 2],
        "mlp_ratios": [2, 2],
    }
    net = hub_model(
        "Segformer",
        "ForSemanticSegmentation",
        num_encoder_blocks=2,
        decoder_hidden_size=32,
        num_labels=10,
        **stages,
    )
    return Step(net, lambda net, x, y: net(x, labels=y).loss), (images(), labels(8, 32, 32))


@program
def deeplab_head():
    from torchvision.models.segmentation.deeplabv3 import DeepLabHead

    def loss(net, x, y):
        return F.cross_entropy(F.interpolate(net(x), y.shape[1:], mode="bilinear"), y)

    return Step(DeepLabHead(16, 10, (2, 4)), loss), (torch.randn(8, 16, 8, 8), labels(8, 16, 16))


def vision(name, make, dtype=torch.bfloat16, size=32):
    PROGRAMS[name] = lambda: (Step(make(), class_loss, dtype), (images(size), labels(8)))


def from_timm(name, **settings):
    def make():
        import timm

        return timm.create_model(name, num_classes=10, **settings)

    return make


def from_torchvision(name, *args, **settings):
    def make():
        import torchvision

        return getattr(torchvision.models, name)(*args, num_classes=10, **settings)

    return make


vision(
    "vit", from_timm("vit_tiny_patch16_224", img_size=32, patch_size=8, depth=2, drop_path_rate=0.1)
)
vision("convnext", from_timm("convnext_atto", depths=(1, 1, 1, 1), ls_init_value=0.1))
vision("vit_fp16", from_timm("test_vit", img_size=32, depth=2, global_pool="avg"), torch.float16)
vision("resnet10", from_timm("resnet10t", zero_init_last=False), size=64)
vision("efficientnet", from_timm("test_efficientnet"), size=64)
vision("nfnet", from_timm("test_nfnet"), size=64)
vision("byobnet", from_timm("test_byobnet"), size=64)
vision("swin", from_torchvision("SwinTransformer", [4, 4], 24, [2], [2], [4, 4]))
vision("densenet", from_torchvision("DenseNet", 8, (2, 2), 16))
vision("squeezenet_fp32", from_torchvision("squeezenet1_1"), None, 64)
vision("shufflenet", from_torchvision("ShuffleNetV2", [1, 1, 1], [16, 24, 32, 48, 64]), size=64)


def pretrained(build):
    PRETRAINED[build.__name__] = build
    return build


SENTENCES = [
    "The compiler fused the two loops, and the gradients changed a little.",
    "Nobody noticed for a week, since the loss kept going down as before.",
]


def encoded(name):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(name)(
        SENTENCES, truncation=True, max_length=12, return_tensors="pt"
    ).input_ids


@pretrained
def distilgpt2():
    from transformers import AutoModelForCausalLM

    name = "distilbert/distilgpt2"
    return Step(AutoModelForCausalLM.from_pretrained(name), causal_loss), (encoded(name),)


@pretrained
def minilm():
    from transformers import AutoModel

    def loss(net, ids):
        pooled = F.normalize(net(input_ids=ids).last_hidden_state.mean(1))
        return (pooled[0] * pooled[1]).sum()

    name = "sentence-transformers/all-MiniLM-L6-v2"
    return Step(AutoModel.from_pretrained(name), loss), (encoded(name),)


@pretrained
def resnet18():
    import timm

    return Step(timm.create_model("resnet18.a1_in1k", pretrained=True), class_loss), (
        images(64),
        labels(8),
    )
