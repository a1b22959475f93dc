"""Exporting Hugging Face models to ONNX files, with PyTorch's exporter at its defaults."""

from pathlib import Path


def classifier(name: str, path: Path) -> None:
    import torch
    import transformers

    model = transformers.AutoModelForImageClassification.from_pretrained(name).eval()
    example = (torch.zeros(1, 3, 224, 224),)
    torch.onnx.export(model, example, path, input_names=["x"], output_names=["logits"])


def cache_names(prefix: str, layers: int) -> list[str]:
    return [f"{prefix}.{layer}.{part}" for layer in range(layers) for part in ("key", "value")]


def language_model(name: str, path: Path) -> None:
    """From new tokens and the past keys and values, to logits and the longer keys and values."""
    import torch
    import transformers

    class WithCache(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = transformers.AutoModelForCausalLM.from_pretrained(name)

        def forward(self, input_ids: torch.Tensor, past: list[torch.Tensor]) -> list[torch.Tensor]:
            cache = transformers.DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
            logits = self.model(input_ids, past_key_values=cache).logits
            return [logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))]

    module = WithCache().eval()
    config = module.model.config
    layers, heads = config.num_hidden_layers, config.num_attention_heads
    past = [torch.zeros(2, heads, 5, config.hidden_size // heads) for _ in range(2 * layers)]
    torch.onnx.export(
        module,
        (torch.zeros(2, 3, dtype=torch.int64), past),
        path,
        input_names=["input_ids", *cache_names("past", layers)],
        output_names=["logits", *cache_names("present", layers)],
        dynamic_shapes=({0: "batch", 1: "length"}, [{0: "batch", 2: "past"}] * len(past)),
    )


def speech_encoder(name: str, path: Path) -> None:
    import torch
    import transformers

    encoder = transformers.WhisperModel.from_pretrained(name).encoder.eval()
    example = torch.zeros(1, encoder.config.num_mel_bins, 2 * encoder.config.max_source_positions)
    torch.onnx.export(encoder, (example,), path, input_names=["features"], output_names=["encoded"])


def speech_decoder(name: str, path: Path) -> None:
    """From all tokens so far and the encoder's result, to logits."""
    import torch
    import transformers

    class Decoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = transformers.WhisperForConditionalGeneration.from_pretrained(name)

        def forward(self, input_ids: torch.Tensor, encoded: torch.Tensor) -> torch.Tensor:
            options = {"decoder_input_ids": input_ids, "use_cache": False}
            return self.model(encoder_outputs=(encoded,), **options).logits

    module = Decoder().eval()
    config = module.model.config
    encoded = torch.zeros(1, config.max_source_positions, config.d_model)
    torch.onnx.export(
        module,
        (torch.zeros(1, 4, dtype=torch.int64), encoded),
        path,
        input_names=["input_ids", "encoded"],
        output_names=["logits"],
        dynamic_shapes=({1: "length"}, None),
    )
