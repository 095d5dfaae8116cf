"""Runs an exported embedding model. Imports neither Django nor torch."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Tokenizer

type Vectors = NDArray[np.floating[Any]]

_MAX_TOKENS = 256
_UNRELATED_TEXTS = ("Water the tomatoes in the greenhouse before noon", "Which orchestra first performed this symphony")


class Encoding(NamedTuple):
    sentence: Vectors
    tokens: Vectors
    # Each token's (start, end) character offsets; (0, 0) for special tokens.
    offsets: list[tuple[int, int]]


def normalize_vectors(vectors: Vectors) -> Vectors:
    lengths: Vectors = np.sqrt((vectors * vectors).sum(axis=-1, keepdims=True))
    normalized: Vectors = vectors / np.maximum(lengths, np.float32(1e-9))
    return normalized


class Encoder:
    def __init__(self, name: str, model_directory: Path, thread_count: int = 1) -> None:
        self.name = name
        # A larger model that reranks candidates with close scores.
        self.reranker: Encoder | None = None
        self._tokenizer = Tokenizer.from_file(str(model_directory / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(
            min(_MAX_TOKENS, json.loads((model_directory / "limits.json").read_text())["max_tokens"])
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = thread_count
        # Spin-waiting threads would take CPU time from other requests.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        onnxruntime.disable_telemetry_events()
        self._session = onnxruntime.InferenceSession(model_directory / "model.onnx", options, ["CPUExecutionProvider"])
        first, second = (self.encode(text) for text in _UNRELATED_TEXTS)
        self.dimensions = len(first.sentence)
        # The similarity of unrelated texts varies widely between models, so it is rescaled to 0.
        self._sentence_baseline = max(0.0, float(first.sentence @ second.sentence))
        self._word_baseline = max(
            0.0, float((normalize_vectors(first.tokens[1:-1]) @ normalize_vectors(second.tokens[1:-1]).T).mean())
        )

    def rescale_sentence_similarity(self, cosines: Vectors) -> Vectors:
        return (cosines - self._sentence_baseline) / (1 - self._sentence_baseline)

    def rescale_word_similarity(self, cosines: Vectors) -> Vectors:
        return (cosines - self._word_baseline) / (1 - self._word_baseline)

    def encode(self, text: str) -> Encoding:
        tokens = self._tokenizer.encode(text)
        sentence, token_vectors = self._session.run(None, {"input_ids": np.array([tokens.ids], dtype=np.int64)})
        return Encoding(normalize_vectors(sentence[0]), token_vectors[0], tokens.offsets)
