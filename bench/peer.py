"""Serves a peer's store through the endpoints that the benchmark calls: `peer.py mem0|langgraph PORT CONNINFO`.

It runs in the peers' virtual environment. It has no authentication or recall log, and its note is the nearest run's
id.
"""

import json
import sys
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Protocol

MODEL, DIMENSIONS, TOP_K = "sentence-transformers/all-MiniLM-L6-v2", 384, 5


class PeerStore(Protocol):
    def add_run(self, bank: str, run: str, task: str) -> None: ...

    def find_nearest(self, bank: str, task: str) -> list[str]: ...


class Mem0Store:
    def __init__(self, conninfo: str, port: int) -> None:
        from mem0 import Memory

        vector_config = {"connection_string": conninfo, "embedding_model_dims": DIMENSIONS, "maxconn": 8}
        # mem0 requires an LLM configuration, but never calls it with infer=False.
        llm = {"api_key": "none", "openai_base_url": f"http://127.0.0.1:{port}"}
        components = {"vector_store": ("pgvector", vector_config), "embedder": ("huggingface", {"model": MODEL})}
        components["llm"] = ("openai", llm)
        self.memory = Memory.from_config(
            {key: {"provider": provider, "config": config} for key, (provider, config) in components.items()}
        )

    def add_run(self, bank: str, run: str, task: str) -> None:
        self.memory.add(task, agent_id=bank, metadata={"run": run}, infer=False)

    def find_nearest(self, bank: str, task: str) -> list[str]:
        response = self.memory.search(task, top_k=TOP_K, filters={"agent_id": bank})
        return [result["metadata"]["run"] for result in response["results"]]


class LangGraphStore:
    def __init__(self, conninfo: str, port: int) -> None:
        from langgraph.store.postgres import PostgresStore
        from sentence_transformers import SentenceTransformer

        model = SentenceTransformer(MODEL)
        index: Any = {"dims": DIMENSIONS, "fields": ["task"], "embed": lambda texts: model.encode(texts).tolist()}
        self.store_context = PostgresStore.from_conn_string(conninfo, index=index, pool_config={"max_size": 8})
        self.store = self.store_context.__enter__()
        self.store.setup()

    def add_run(self, bank: str, run: str, task: str) -> None:
        self.store.put((bank,), str(uuid.uuid4()), {"run": run, "task": task})

    def find_nearest(self, bank: str, task: str) -> list[str]:
        return [item.value["run"] for item in self.store.search((bank,), query=task, limit=TOP_K)]


class PeerRequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    store: PeerStore

    def do_GET(self) -> None:
        self._send_json({"pending": 0})

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        bank = self.headers["Authorization"].removeprefix("Bearer ")
        if self.path.endswith("/recall"):
            self._send_json({"note": self.store.find_nearest(bank, body["task"])[:1] or None})
            return
        if body["outcome"]["success"]:
            user_texts = [message["content"] for message in body["messages"] if message["role"] == "user"]
            self.store.add_run(bank, body["id"], body.get("task") or " ".join(user_texts))
        self._send_json({})

    def _send_json(self, payload: object) -> None:
        body = json.dumps(payload).encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))


if __name__ == "__main__":
    name, port, conninfo = sys.argv[1], int(sys.argv[2]), sys.argv[3]
    PeerRequestHandler.store = Mem0Store(conninfo, port) if name == "mem0" else LangGraphStore(conninfo, port)
    ThreadingHTTPServer(("127.0.0.1", port), PeerRequestHandler).serve_forever()
