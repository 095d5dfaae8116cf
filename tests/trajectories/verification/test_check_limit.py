from trajectories.run import Call, Run
from trajectories.verification import analyze_run, decide_status


def test_a_failed_check_before_the_compared_checks_prevents_verification():
    edit = Call("Edit", {"file_path": "shop/cart.py", "old_string": "1", "new_string": "2"}, "ok")
    failure = Call("Bash", {"command": "pytest tests/test_tax.py"}, "1 failed in 0.1s", error=True)
    successes = [Call("Bash", {"command": f"pytest tests/test_{index}.py"}, "1 passed in 0.1s") for index in range(200)]
    statuses = [
        decide_status(analyze_run(Run(format="native", task="Fix the cart", steps=steps)), []).status
        for steps in ([edit, *successes], [edit, failure, *successes])
    ]
    assert statuses == ["verified", "review"]
