"""Trains a public architecture as its library builds it, and knows nothing of gradsan.

It needs transformers, timm or torchvision.
"""

import argparse

import torch
import torch.nn.functional as F

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def language(small):
    """Qwen3 with four layers, and so mostly its vocabulary."""
    import transformers

    width, layers, words, length = (128, 1, 512, 16) if small else (1024, 4, 151936, 1024)
    config = transformers.Qwen3Config(
        vocab_size=words,
        hidden_size=width,
        intermediate_size=3 * width,
        num_hidden_layers=layers,
        head_dim=64,
        num_attention_heads=width // 64,
        num_key_value_heads=width // 128,
        tie_word_embeddings=True,
        use_cache=False,
    )

    def loss_of(net):
        ids = torch.randint(3, words, (4, length), device=DEVICE)
        return net(input_ids=ids, labels=ids).loss

    return transformers.Qwen3ForCausalLM(config), loss_of, torch.bfloat16


def vision(small):
    """ViT-B with six layers, stochastic depth and layer scales."""
    import timm

    width, layers, side, batch = (64, 1, 32, 4) if small else (768, 6, 224, 128)
    sizes = {"embed_dim": width, "num_heads": width // 64, "depth": layers, "img_size": side}
    model = timm.create_model("vit_base_patch16_224", drop_path_rate=0.1, init_values=1e-5, **sizes)

    def loss_of(net):
        logits = net(torch.randn(batch, 3, side, side, device=DEVICE))
        labels = torch.randint(1000, (batch,), device=DEVICE)
        return F.cross_entropy(logits, labels, label_smoothing=0.1)

    return model, loss_of, torch.bfloat16


def segmentation(small):
    """FCN ResNet-50 in channels-last and, on a GPU, in float16 with a gradient scaler."""
    from torchvision.models.segmentation import fcn_resnet50

    side, batch = (16, 2) if small else (384, 16)
    model = fcn_resnet50(weights_backbone=None).to(memory_format=torch.channels_last)
    for stage in model.backbone.values() if small else ():
        if isinstance(stage, torch.nn.Sequential):
            del stage[1:]

    def loss_of(net):
        logits = net(torch.randn(batch, 3, side, side, device=DEVICE))["out"]
        return F.cross_entropy(logits, torch.randint(21, (batch, side, side), device=DEVICE))

    return model, loss_of, torch.float16 if DEVICE == "cuda" else torch.bfloat16


MODELS = {one.__name__: one for one in (language, vision, segmentation)}


def parse(words=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--scope", choices=["whole", "none"], default="whole", help="to compile")
    parser.add_argument("--small", action="store_true")
    return parser.parse_args(words)


def build(options):
    """The model, a function of the step's number that makes its gradients, and its update."""
    torch.manual_seed(0)
    model, loss_of, dtype = MODELS[options.model](options.small)
    model.to(DEVICE).train()
    net = torch.compile(model) if options.scope == "whole" else model
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    scaler = torch.amp.GradScaler(DEVICE, enabled=dtype == torch.float16)

    def differentiate(step):
        with torch.autocast(DEVICE, dtype):
            loss = loss_of(net)
        scaler.scale(loss).backward()
        return loss

    def update():
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()

    return model, differentiate, update


def main():
    options = parse()
    _, differentiate, update = build(options)
    for step in range(options.steps):
        loss = differentiate(step)
        update()
        print(step, loss.item())


if __name__ == "__main__":
    main()
