"""Whether real models give the right answers, and how long each takes to compile.

Needs the `bench` extra. Each model is compiled once, and that session serves all of its checks.
"""

import json
import time
from collections.abc import Callable
from pathlib import Path

import exporting
import measuring
import numpy as np
import workloads

import sorus
from sorus.diagnostics.onnx_runtime import OnnxRuntime
from sorus.frontends.hub import HubFile

_PROMPT, _NEW_TOKENS = "Once upon a time", 32
#: "The quick brown fox jumps over the lazy dog.", in the phonemes that Piper reads.
_PHONEMES = "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ."  # noqa: RUF001
_WHISPER_RATE = 16_000


class Sessions:
    """Compiles models, compares them with ONNX Runtime, and keeps a row of the table for each."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.rows: list[list[str]] = []

    def checked(self, name: str) -> sorus.InferenceSession:
        workload = workloads.WORKLOADS[name]
        path = workload.fetch()
        measuring.note(f"Compiling {workload.label}")
        wall, cpu = time.perf_counter(), time.process_time()
        session = sorus.InferenceSession(path, self.threads)
        seconds = time.perf_counter() - wall, time.process_time() - cpu
        rival = OnnxRuntime(path, self.threads)
        feeds = workload.feeds.values()
        worst = max(workload.worst(session.run(None, feed), rival.run(feed)) for feed in feeds)
        if not worst.is_tolerated:
            raise SystemExit(f"{workload.label} differs from {rival.name}: {worst.description}")
        self.rows.append([workload.label, *(f"{s:.1f}" for s in seconds), f"{worst.error:.1e}"])
        return session


def _greedy(
    scores_after: Callable[[list[int]], np.ndarray], start: list[int], end: int
) -> list[int]:
    tokens = list(start)
    while len(tokens) < len(start) + _NEW_TOKENS and tokens[-1] != end:
        tokens.append(int(scores_after(tokens).argmax()))
    return tokens


def _agreed(ours: list[int], theirs: list[int], decode: Callable[[list[int]], str]) -> str:
    if ours != theirs:
        raise SystemExit(f"Sorus gives {decode(ours)!r}, and PyTorch {decode(theirs)!r}")
    return f"The same {len(ours)} tokens as PyTorch: {decode(ours)!r}"


def generation(sessions: Sessions) -> str:
    import torch
    import transformers

    session = sessions.checked("distilgpt2")
    tokenizer = transformers.AutoTokenizer.from_pretrained(workloads.DISTILGPT2)
    model = transformers.AutoModelForCausalLM.from_pretrained(workloads.DISTILGPT2)
    names = exporting.cache_names("past", model.config.num_hidden_layers)
    cache = dict.fromkeys(names, np.zeros((1, 12, 0, 64), np.float32))

    def scores_after(tokens: list[int]) -> np.ndarray:
        unseen = np.array([tokens[cache[names[0]].shape[2] :]])
        logits, *longer = session.run(None, {"input_ids": unseen, **cache})
        cache.update(zip(names, longer, strict=True))
        return logits[0, -1]

    prompt, end = tokenizer.encode(_PROMPT), tokenizer.eos_token_id
    theirs = model.generate(torch.tensor([prompt]), max_new_tokens=_NEW_TOKENS, do_sample=False)
    return _agreed(_greedy(scores_after, prompt, end), theirs[0].tolist(), tokenizer.decode)


def _spoken(sessions: Sessions) -> np.ndarray:
    voice = json.loads(Path(HubFile(f"{workloads.PIPER}.json").path).read_text())
    # A start, an end, and a pause after each symbol.
    symbols = "".join(f"{symbol}_" for symbol in f"^{_PHONEMES}") + "$"
    feed = workloads.speech([voice["phoneme_id_map"][symbol][0] for symbol in symbols])
    sound = sessions.checked("piper").run(None, feed)[0].ravel()
    times = np.arange(0, len(sound), voice["audio"]["sample_rate"] / _WHISPER_RATE)
    return np.interp(times, np.arange(len(sound)), sound)


def transcription(sessions: Sessions) -> str:
    """Whisper writes down what Piper says."""
    import torch
    import transformers

    processor = transformers.WhisperProcessor.from_pretrained(workloads.WHISPER)
    features = processor(_spoken(sessions), sampling_rate=_WHISPER_RATE).input_features
    encoder, decoder = sessions.checked("whisper-encoder"), sessions.checked("whisper-decoder")
    (encoded,) = encoder.run(None, {"features": features})
    model = transformers.WhisperForConditionalGeneration.from_pretrained(workloads.WHISPER)
    with torch.no_grad():
        heard = model.model.encoder(torch.from_numpy(features))

    def ours(tokens: list[int]) -> np.ndarray:
        return decoder.run(None, {"input_ids": np.array([tokens]), "encoded": encoded})[0][0, -1]

    @torch.no_grad()
    def theirs(tokens: list[int]) -> np.ndarray:
        logits = model(encoder_outputs=heard, decoder_input_ids=torch.tensor([tokens])).logits
        return logits[0, -1].numpy()

    tokenizer = processor.tokenizer
    start = tokenizer.convert_tokens_to_ids(
        ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    )
    tokens = [_greedy(engine, start, tokenizer.eos_token_id) for engine in (ours, theirs)]
    return _agreed(*tokens, lambda ids: tokenizer.decode(ids, skip_special_tokens=True))


def main() -> None:
    options = measuring.parser(__doc__, rounds=1).parse_args()
    measuring.print_setting(options, "onnxruntime", "torch")
    sessions = Sessions(options.threads)
    with measuring.empty_cache():
        sessions.checked("vit")
        findings = {"DistilGPT2": generation(sessions), "Whisper on Piper": transcription(sessions)}
    header = ["Model", "Cold compile, s", "Its CPU time, s", "Error beside ONNX Runtime"]
    measuring.print_table(header, sessions.rows)
    print("", *(f"- {label}: {finding}" for label, finding in findings.items()), sep="\n")


if __name__ == "__main__":
    main()
