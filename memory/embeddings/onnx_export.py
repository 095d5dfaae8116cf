"""Exports a sentence-transformers model to ONNX: `python -m memory.embeddings.onnx_export NAME DIRECTORY`.

It runs in a subprocess, so that server processes never import torch.
"""

import json
import sys
import tempfile
import warnings
from pathlib import Path

import onnxruntime
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from onnxruntime.transformers.optimizer import optimize_model
from sentence_transformers import SentenceTransformer


class _SingleTextModule(torch.nn.Module):  # type: ignore[misc]
    """Encodes one text per call, so there is no padding and an int8 result does not depend on its batch."""

    def __init__(self, model: SentenceTransformer) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        output = self.model({"input_ids": input_ids, "attention_mask": torch.ones_like(input_ids)})
        return output["sentence_embedding"], output["token_embeddings"]


def export_model(name: str, output_directory: Path) -> None:
    model = SentenceTransformer(name, device="cpu", model_kwargs={"attn_implementation": "eager", "dtype": "float32"})
    sample_input_ids = model.tokenizer("A sample sentence to trace the model with.", return_tensors="pt")["input_ids"]
    with tempfile.TemporaryDirectory(dir=output_directory) as temporary_directory:
        traced_path, fused_path, quantized_path = (
            str(Path(temporary_directory, f"{stage}.onnx")) for stage in ("traced", "fused", "quantized")
        )
        torch.onnx.export(
            _SingleTextModule(model).eval(),
            (sample_input_ids,),
            traced_path,
            input_names=["input_ids"],
            output_names=["sentence", "tokens"],
            dynamic_axes={"input_ids": {1: "length"}, "tokens": {1: "length"}},
            dynamo=False,
        )
        optimize_model(traced_path, opt_level=0).save_model_to_file(fused_path)
        quantize_dynamic(
            fused_path,
            quantized_path,
            weight_type=QuantType.QInt8,
            per_channel=True,
            # 7-bit weights, because 8-bit weights overflow on processors without VNNI.
            reduce_range=True,
            extra_options={"DefaultTensorType": 1},
        )
        _save_with_external_weights(quantized_path, output_directory)
    model.tokenizer.backend_tokenizer.save(str(output_directory / "tokenizer.json"))
    (output_directory / "limits.json").write_text(json.dumps({"max_tokens": model.max_seq_length}))


def _save_with_external_weights(model_path: str, output_directory: Path) -> None:
    """Saves prepacked weights in a separate file, which all processes memory-map and share."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(output_directory / "model.onnx")
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
    options.add_session_config_entry("session.save_external_prepacked_constant_initializers", "1")
    onnxruntime.InferenceSession(model_path, options, ["CPUExecutionProvider"])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    export_model(sys.argv[1], Path(sys.argv[2]))
