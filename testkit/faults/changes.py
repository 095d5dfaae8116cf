"""Drills that change a running installation. Each returns a summary, or raises AssertionError."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from prometheus_client.parser import text_string_to_metric_families

from testkit.assertions import assert_true, wait_until
from testkit.faults.cluster import Cluster
from testkit.faults.load import TASKS, BankClient
from testkit.servers import WebServer

LARGER_MODEL = "sentence-transformers/all-mpnet-base-v2"
_REVOKE = "from banks.services import *; revoke_key(key=Key.objects.get(name='to-revoke'))"


def check_immediate_revocation(cluster: Cluster) -> str:
    bank, web_servers = BankClient(cluster, "shared"), cluster.web_servers * 10
    key = cluster.admin.create_key("shared", "agent", "--name=to-revoke")

    def recall_memory_ids() -> set[str]:
        responses = [web.request("recall", key, {"task": TASKS[0]}).json() for web in web_servers]
        return {source["memory"] for response in responses for source in response["sources"]}

    memory_ids = recall_memory_ids()
    assert_true(memory_ids, "No memory was served before archiving.")
    for memory in memory_ids:
        version = cluster.web_servers[0].request(f"memories/{memory}", bank.key).json()["version"]
        archived = cluster.web_servers[0].request(f"memories/{memory}/archive", bank.key, {"seen": version})
        assert_true(archived.status_code == 200, f"Archiving gave {archived.text}")
    assert_true(not memory_ids & recall_memory_ids(), "An archived memory was served.")
    cluster.admin.check_output("shell", "-c", _REVOKE)
    assert_true({web.request("bank", key).status_code for web in web_servers} == {401}, "A revoked key was accepted.")
    return (
        f"None of the next {len(web_servers)} requests, on both servers, got an archived memory or used a revoked key."
    )


def check_shared_counters(cluster: Cluster) -> str:
    """A server's processes share their metrics and each key's rate limit."""
    web, unlimited_key = cluster.web_servers[0], cluster.admin.create_key("counted")
    limited_key = cluster.admin.create_key("counted", "agent", "--rate=6")
    keys = [limited_key] * 30 + [unlimited_key] * 200
    before = _count_responses(cluster, web)
    with ThreadPoolExecutor(8) as pool:
        statuses = Counter(pool.map(lambda key: web.request("bank", key).status_code, keys))
    assert_true(statuses == {200: 201, 429: 29}, f"One request of the limited key's 30 should pass: {statuses}")
    counted = _count_responses(cluster, web) - before
    assert_true(counted == statuses, f"The metrics count {counted}, and the clients {statuses}.")
    return f"Eight clients saw {dict(statuses)}, and so do the metrics."


def _count_responses(cluster: Cluster, web: WebServer) -> Counter[int]:
    text = web.request("/metrics", cluster.variables["TRODDEN_METRICS_TOKEN"]).text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    requests = [
        sample
        for sample in samples
        if sample.name == "trodden_requests_total" and sample.labels["route"] == "/api/v1/bank"
    ]
    return Counter({int(sample.labels["status"]): int(sample.value) for sample in requests})


def check_backup_restore(cluster: Cluster) -> str:
    bank, backup_directory = BankClient(cluster, "saved"), str(cluster.directory / "backup")
    expected_notes = bank.recall_notes(cluster.web_servers[0])
    with BankClient(cluster, "meanwhile").generate_load():
        cluster.admin.check_output("backup", backup_directory)
    cluster.execute_sql("CREATE DATABASE restored")
    url = cluster.database_url.removesuffix("postgres") + "restored"
    cluster.admin.check_output("restore", backup_directory, DATABASE_URL=url)
    with cluster.create_web_server("restored", DATABASE_URL=url, TRODDEN_WEB_WORKERS="1") as web:
        assert_true(bank.recall_notes(web) == expected_notes, "The restored bank gives other notes.")
    cluster.execute_sql("DROP DATABASE restored WITH (FORCE)")
    return f"A backup taken under load gave the same {len(expected_notes)} notes, to the same key, from a new database."


def check_model_change(cluster: Cluster) -> str:
    """Switches to an embedding model of another dimension and back, following docs/deploying.md."""
    bank, dimensions_sql = (
        BankClient(cluster, "moved", runs=150),
        "SELECT model, vector_dims(embedding) FROM memory_vector",
    )
    [(original_model, _)] = set(cluster.execute_sql(dimensions_sql))
    summaries = []
    with bank.generate_load(interval=0.5):
        for model in (LARGER_MODEL, original_model):
            for node in [*cluster.web_servers, *cluster.workers]:
                node.popen_options["env"]["TRODDEN_EMBEDDING_MODEL"] = model
            for group in (cluster.web_servers[:1], cluster.web_servers[1:], cluster.workers):
                for node in group:
                    node.stop()
                cluster.start()
            seconds = _wait_for_reembedding(cluster, model)
            vectors = cluster.execute_sql(dimensions_sql)
            summaries.append(f"{len(vectors)} vectors of {vectors[0][1]} dimensions after {seconds:.0f} s")
    bank.wait_until_processed()
    bank.assert_runs_verified_once()
    assert_true(not bank.notes_missing and not bank.recalls[503], f"{bank.notes_missing} notes missing: {bank.recalls}")
    return f"{', then '.join(summaries)}. All {bank.recalls[200]} recalls that reached a running server got a note."


def _wait_for_reembedding(cluster: Cluster, model: str) -> float:
    old_vectors_sql = "SELECT FROM memory_vector WHERE model != %s LIMIT 1"
    return wait_until(lambda: not cluster.execute_sql(old_vectors_sql, model), "the old vectors to be replaced", 900)


def check_logs(cluster: Cluster) -> str:
    """Every sample run contains an example.com address. Only Celery's shutdown lines are not JSON."""
    lines = [line for node in cluster.nodes for line in node.log_path.read_text().splitlines()]
    assert_true(lines, "The logs are empty.")
    assert_true(not any("@example" in line for line in lines), "A log holds a run's content.")
    non_json_lines = [line for line in lines if line and not line.startswith(("{", "worker: "))]
    assert_true(not non_json_lines, f"{len(non_json_lines)} lines are not JSON, such as: {non_json_lines[:3]}")
    levels = Counter(json.loads(line)["level"] for line in lines if line.startswith("{"))
    return f"{levels.total():,} JSON lines, and none with an address from a run: {dict(levels)}"
