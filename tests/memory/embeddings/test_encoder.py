import numpy as np
from django.conf import settings

from memory.embeddings.model_loader import get_encoder


def test_onnx_agrees_with_sentence_transformers():
    from sentence_transformers import SentenceTransformer

    texts = [
        "Cancel my booking for Friday",
        "请把会议室改名",
        "How many seats are left on the night train to the coast?",
    ]
    expected = SentenceTransformer(settings.EMBEDDING_MODEL, device="cpu").encode(texts, normalize_embeddings=True)
    actual = np.array([get_encoder().encode(text).sentence for text in texts])
    assert (expected * actual).sum(axis=1).min() > 0.98
