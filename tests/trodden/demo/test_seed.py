from banks.models import Bank, Key
from banks.services import revoke_key
from trajectories.models import Trajectory
from trodden.demo.seed import build_curl_command, seed_demo_bank


def test_seeding_is_idempotent(db):
    seed_demo_bank()
    command = build_curl_command(url="http://127.0.0.1:8000")
    seed_demo_bank()
    runs = Trajectory.objects.filter(bank=Bank.objects.get(name="demo"))
    assert [(run.status, run.metadata["sample"]) for run in runs] == [("verified", True)] * 30
    assert build_curl_command(url="http://127.0.0.1:8000") == command is not None
    revoke_key(key=Key.objects.get())
    assert build_curl_command(url="http://127.0.0.1:8000") is None
