"""Plants values in every position and encoding, forgets them, and searches everything that is stored or served."""

import base64
import html
import io
import random
import re
from contextlib import suppress
from itertools import cycle
from urllib.parse import unquote

import pytest
from msgspec.structs import replace

from curation import erasure
from curation.export import export_bank
from tests.support.database_search import iter_stored_values
from tests.support.runs.run_builders import build_call, build_run
from tests.support.text_encodings import ENCODINGS, encode_text
from trajectories.analysis.prompt_values import digest_prompt_values, digest_word
from trajectories.run import Message, Outcome, Tool
from trodden import pipeline

# Each value, a word that only it contains, and values that contain or resemble it.
CASES = [
    ("Heather", "heather", ["Heatherton", "Heather-Jane", "heather@example.org"]),
    ("Basil Thorn", "basil", ["Basil Thornton", "Ask Basil. Thorn knows."]),
    ("hazel.brook@example.com", "hazel", ["other.hazel.brook@example.com", "hazel_brook@example.com"]),
    ("14 Juniper Row", "juniper", ["114 Juniper Row", "14 Juniper Rowan"]),
]
_BASE64 = re.compile(r"[A-Za-z0-9+_-]{8,}")


def is_recoverable(word, text, depth=3):
    """Decodes independently of the product, and more eagerly."""
    for _ in range(6):
        text = re.sub(r"\\+(?:u00|x)([0-9a-f]{2})", lambda match: chr(int(match[1], 16)), html.unescape(unquote(text)))
    text = re.sub(r"\x1b\[[0-9;]*[mK]", "", text)
    if word in text.lower():
        return True
    for token in set(_BASE64.findall(text)) if depth else ():
        with suppress(ValueError):
            if is_recoverable(word, base64.b64decode(f"{token}==", b"-_").decode(), depth - 1):
                return True
    return False


def build_planted_run(run_id, value, encodings):
    """Each position takes the next of `encodings`."""

    def plant():
        return encode_text(value, next(encodings))

    run = build_run(
        run_id,
        f"Close the account of {plant()} today.",
        build_call("find_account", f"No account for {plant()}", error=True, query=plant()),
        build_call("get_page", {"owner": plant(), plant(): [1]}, url=f"https://shop.example/users/{plant()}/orders"),
        build_call("bash", f"1 {plant()} active", command=f"accounts show --owner '{plant()}'"),
        build_call("close_account", {"status": "closed"}, owner=value, reasons={plant(): [plant()]}),
        Message("assistant", f"Closed for {plant()}."),
        observation=f"Signed in as {plant()}",
        metadata={"customer": plant(), plant(): 1},
        tools=[Tool("close_account", f"For {plant()}", {"enum": [plant()]})],
    )
    prompt_digests = digest_prompt_values([f"Customer: {value}"], run.steps)
    return replace(run, outcome=Outcome(True, "inbox", f"Told {plant()}"), prompt_digests=prompt_digests)


def find_locations(word, bank, client):
    export = io.BytesIO()
    export_bank(bank=bank, output=export)
    paths = ["changes", "memories", *(f"memories/{memory.pk}" for memory in bank.memories.with_runs())]
    paths += [f"trajectories/{row.external_id}" for row in bank.trajectories.all()]
    texts = [*iter_stored_values(), ("export", export.getvalue().decode())]
    texts += [("api", client.get(path).content.decode()) for path in paths]
    locations = {location for location, text in set(texts) if is_recoverable(word, text)}
    if any(digest_word(word) in row.run.prompt_digests for row in bank.trajectories.all()):
        locations.add("prompt_digests")
    return locations


def forget_value(bank, value):
    target = erasure.Target(value=value)
    token = erasure.preview_erasure(bank=bank, target=target).token
    erasure.forget_target(bank=bank, target=target, author="ann", token=token)
    pipeline.drain_queues()


def generate_encodings(seed):
    """Every single encoding, then random mixtures. The length is prime, so that positions get different ones."""
    generator, names = random.Random(seed), list(ENCODINGS)
    mixtures = [generator.choices(names, k=generator.randint(2, 3)) for _ in range(53 - len(names))]
    return cycle([*([name] for name in names), *mixtures])


@pytest.mark.parametrize(("value", "word"), [case[:2] for case in CASES])
def test_a_forgotten_value_is_in_no_table_export_or_response(create_shop, bank, create_api_client, value, word):
    shop, client, encodings = create_shop(bank), create_api_client("curator"), generate_encodings(value)
    runs = [build_planted_run(f"run-{number}", value, encodings) for number in range(8)]
    shop.ingest_runs(*runs)
    for _ in range(8):
        client.post("recall", {"task": f"Close the account of {encode_text(value, next(encodings))} today."})
    expected = {"trajectories_trajectory.payload", "memory_contribution.packed", "reuse_recall.payload"}
    assert find_locations(word, bank, client) >= {*expected, "export", "api", "prompt_digests"}
    statuses = dict(bank.trajectories.values_list("pk", "status"))
    forget_value(bank, value)
    assert find_locations(word, bank, client) == set()
    assert dict(bank.trajectories.values_list("pk", "status")) == statuses
    assert set(shop.ingest_runs(*runs)) == {"unchanged"}
    shop.ingest_runs(build_planted_run("later", value, encodings))
    assert find_locations(word, bank, client) == set()


@pytest.mark.parametrize(("value", "similar_values"), [(case[0], case[2]) for case in CASES])
def test_similar_values_are_unchanged(create_shop, bank, value, similar_values):
    encodings = generate_encodings(value)
    runs = [build_planted_run(f"run-{index}", text, encodings) for index, text in enumerate(similar_values * 3)]
    create_shop(bank).ingest_runs(*runs)
    before = {row.pk: row.run for row in bank.trajectories.all()}
    forget_value(bank, value)
    assert {row.pk: row.run for row in bank.trajectories.all()} == before
