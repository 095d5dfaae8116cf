import pytest
from msgspec.structs import replace

from curation.playbooks.edit_validation import EditValidator
from curation.playbooks.evaluator import CommandEvaluator
from curation.playbooks.report import PlaybookEdit, SearchReport
from curation.playbooks.scoring import ReplayScorer, compute_p_value
from curation.playbooks.search import SearchConfig, run_search
from curation.playbooks.splitting import split_by_task
from reuse.notes.playbook_rules import PlaybookRule, get_family_rules
from testkit import playbook_demo
from tests.support.runs import ticket_runs
from tests.support.runs.ticket_runs import READ_FIRST_RULE


def search_envelopes(envelopes, before=(), regression=(), **config):
    return run_search(
        split_by_task(ticket_runs.parse_attempts(envelopes), regression),
        SearchReport(before=list(before)),
        SearchConfig(**config),
    )


def get_rule_texts(rules):
    return [rule.text for rule in rules]


class ScriptedScorer:
    """Scores each case with `score(rule_texts, case)`, and records the rules and tasks of each call."""

    is_replay = False

    def __init__(self, score):
        self.score, self.calls = score, []

    def compute_scores(self, rules, cases):
        self.calls.append((get_rule_texts(rules), {case.task for case in cases}))
        return [float(self.score(get_rule_texts(rules), case)) for case in cases]

    compute_regression_scores = compute_scores


@pytest.fixture(scope="module")
def demo_runs():
    return playbook_demo.build_demo_runs(300)


def test_demo_evaluator_finds_hidden_rules_and_rejects_bad_edits(demo_runs):
    config = SearchConfig(
        scorer=CommandEvaluator(playbook_demo.EVALUATOR_COMMAND),
        proposed=[playbook_demo.HARMFUL_EDIT, playbook_demo.build_task_specific_edit(demo_runs)],
    )
    report = run_search(split_by_task(demo_runs), SearchReport(), config)
    assert [(result.state, result.reason) for result in report.tried[:2]] == [
        ("rejected", "It loses on the training tasks."),
        ("dropped", "It names one task's values."),
    ]
    assert playbook_demo.match_hidden_rules(report.after) == list(playbook_demo.HIDDEN_RULES)
    assert len(report.after) == 4
    assert report.test.gain > 0.25
    assert report.verdict == "The final test confirms the gain."
    assert "ran the agent" in report.method


def test_shuffled_labels_stage_nothing_in_19_of_20_seeds(demo_runs):
    reports = [
        run_search(split_by_task(playbook_demo.shuffle_labels(demo_runs[:480], seed)), SearchReport(), SearchConfig())
        for seed in range(20)
    ]
    assert sum(result.validation is not None for report in reports for result in report.tried) > 20
    assert sum(report.has_changes for report in reports) <= 1


@pytest.mark.parametrize(
    ("successful_steps", "failed_steps", "expected_text"),
    [
        (["get_ticket", "close_ticket"], ["close_ticket"], "Call get_ticket before close_ticket."),
        (
            ["send_reply", "close_ticket"],
            ["close_ticket", "send_reply"],
            "When a task needs both, call send_reply before close_ticket.",
        ),
        (
            [("get_ticket", {"status": "locked"})],
            [("get_ticket", {"status": "locked"}), "close_ticket"],
            'If get_ticket shows status "locked", do not call close_ticket for that record.',
        ),
        (
            ["close_ticket"],
            [("close_ticket", {"error": "the queue of Zorblat is frozen"})],
            'close_ticket often fails with "the queue of … is frozen"; rule that out before you call it.',
        ),
        (["send_reply"], ["send_reply", "send_reply"], "Call send_reply once only: gather all that it needs first."),
    ],
)
def test_each_rule_kind_is_mined(successful_steps, failed_steps, expected_text):
    report = search_envelopes(ticket_runs.build_run_pairs(successful_steps, failed_steps))
    assert get_rule_texts(report.after) == [expected_text]
    assert len(report.after[0].evidence) == 3
    assert report.test.after == pytest.approx(1)
    assert "not that agents improve" in report.method


@pytest.mark.parametrize("record", [{"state": "CA"}, {"state": "IN"}, {"type": "Acme"}, {"city": "bath"}])
def test_record_values_are_not_mined_as_states(record):
    assert (
        search_envelopes(
            ticket_runs.build_run_pairs([("get_ticket", record)], [("get_ticket", record), "close_ticket"])
        ).tried
        == []
    )


def test_shared_rule_becomes_base_rule_and_family_can_waive_it():
    envelopes = ticket_runs.build_run_pairs() + ticket_runs.build_run_pairs(
        ["get_ticket", "send_reply"], ["send_reply"], range(100, 160)
    )
    (base,) = search_envelopes(envelopes).after
    assert (base.family, base.text) == ("", "Call get_ticket before you change anything.")
    rules = search_envelopes(
        envelopes + [ticket_runs.build_envelope(number, ["add_tag"], True) for number in range(200, 260)], [base]
    ).after
    assert get_family_rules(rules, "close_ticket") == [base]
    assert get_family_rules(rules, "add_tag") == []


def test_overly_broad_rule_is_replaced():
    locked, plain = ("get_ticket", {"status": "locked"}), ("get_ticket", {"status": "open"})
    envelopes = ticket_runs.build_run_pairs([locked, "send_reply", "close_ticket"], [locked, "close_ticket"])
    envelopes += [ticket_runs.build_envelope(number, [plain, "close_ticket"], True) for number in range(100, 160)]
    broad_rule = PlaybookRule(
        kind="before", family="close_ticket", other="send_reply", text="Call send_reply before close_ticket."
    )
    report = search_envelopes(envelopes, [broad_rule])
    assert (report.tried[0].edit.verb, report.tried[0].state) == ("replace", "accepted")
    assert get_rule_texts(report.after) == ['If get_ticket shows status "locked", call send_reply before close_ticket.']


def test_minimum_size_counts_tasks_not_runs():
    report = search_envelopes(ticket_runs.build_run_pairs(numbers=range(12)) * 20)
    assert (report.tried, report.has_changes, report.test) == ([], False, None)
    assert report.remarks[0].startswith("Too few tasks to certify anything")


def test_split_assignment_is_stable_as_bank_grows():
    small_split, large_split = (
        split_by_task(ticket_runs.parse_attempts(ticket_runs.build_run_pairs(numbers=range(task_count))))
        for task_count in (40, 80)
    )
    for split_name in ("training", "validation", "test"):
        assert {case.task for case in getattr(small_split, split_name)} < {
            case.task for case in getattr(large_split, split_name)
        }
    assert sum(large_split.sizes) == 80


def test_only_training_runs_are_mined():
    split = split_by_task(ticket_runs.parse_attempts(ticket_runs.build_run_pairs()))
    for case in split.training:
        case.runs = [run for run in case.runs if run.success]
    assert run_search(split, SearchReport(), SearchConfig()).tried == []


def test_test_split_is_scored_only_after_all_decisions():
    scorer = ScriptedScorer(lambda rules, case: READ_FIRST_RULE.text in rules)
    search_envelopes(ticket_runs.build_run_pairs(), scorer=scorer)
    test_tasks = {case.task for case in split_by_task(ticket_runs.parse_attempts(ticket_runs.build_run_pairs())).test}
    assert scorer.calls[-2:] in (
        [([READ_FIRST_RULE.text], test_tasks), ([], test_tasks)],
        [([], test_tasks), ([READ_FIRST_RULE.text], test_tasks)],
    )
    assert all(tasks.isdisjoint(test_tasks) for _, tasks in scorer.calls[:-2])


def test_gain_on_few_tasks_is_not_significant():
    improved_tasks = {
        case.task for case in split_by_task(ticket_runs.parse_attempts(ticket_runs.build_run_pairs())).validation[:4]
    }
    report = search_envelopes(
        ticket_runs.build_run_pairs(),
        scorer=ScriptedScorer(lambda rules, case: bool(rules) and case.task in improved_tasks),
    )
    assert report.tried[0].reason.startswith("Its gain on validation is within noise")
    assert not report.has_changes


def test_one_regression_rejects_edit_despite_gain():
    scorer = ScriptedScorer(lambda rules, case: bool(rules) != (case.task == "Keep this working."))
    report = search_envelopes(ticket_runs.build_run_pairs(), regression=["Keep this working."], scorer=scorer)
    assert report.tried[0].reason == "It loses on 1 of the curators' regression cases."


def test_replay_rejects_rule_that_flags_successful_regression_run():
    envelopes = [*ticket_runs.build_run_pairs(), ticket_runs.build_envelope(900, ["close_ticket"], True)]
    assert search_envelopes(envelopes).has_changes
    assert not search_envelopes(envelopes, regression=["deal with ticket T-70900"]).has_changes


def test_round_budget_halves_and_no_edit_is_tried_twice():
    read_tools = [f"get_{noun}" for noun in "abcdefghijklmnopqrst"]
    envelopes = []
    for index, skipped in enumerate(read_tools):
        failed_steps = [tool for tool in read_tools if tool != skipped]
        envelopes += ticket_runs.build_run_pairs(
            [*read_tools, "close_ticket"], [*failed_steps, "close_ticket"], range(index * 12, index * 12 + 12)
        )
    report = search_envelopes(envelopes, scorer=ScriptedScorer(lambda rules, case: 0))
    assert [result.round for result in report.tried] == [1] * 8 + [2] * 4 + [3] * 2 + [4]
    assert len({result.edit.key for result in report.tried}) == 15


def test_pruner_requires_minimum_gain_per_token():
    useless_rule, long_rule, short_rule = (
        PlaybookRule(text=text) for text in ("Be brisk.", "Think it over. " * 19, "Be kind.")
    )
    scorer = ScriptedScorer(lambda rules, case: 0.002 * (long_rule.text in rules) + 0.002 * (short_rule.text in rules))
    report = search_envelopes(
        ticket_runs.build_run_pairs(failed_steps=["get_ticket", "close_ticket"]),
        [useless_rule, long_rule, short_rule],
        scorer=scorer,
    )
    assert report.after == [short_rule]
    assert [result.reason for result in report.tried] == [
        "It no longer helps.",
        "It earns too little for its 82 tokens.",
    ]


def test_replay_keeps_unviolated_rule_and_removes_nonpredictive_rule():
    frozen = ("close_ticket", {"error": "the ticket is frozen"})
    retry = PlaybookRule(
        kind="error", family="close_ticket", shown="the ticket is frozen", remedy="update_ticket", text="Thaw."
    )
    compliant_runs = ticket_runs.build_run_pairs(
        ["get_ticket", frozen, "update_ticket", "close_ticket"], ["get_ticket", "close_ticket"]
    )
    assert {READ_FIRST_RULE, retry} <= set(search_envelopes(compliant_runs, [READ_FIRST_RULE, retry]).after)
    assert READ_FIRST_RULE not in search_envelopes(ticket_runs.build_harmless_runs(), [READ_FIRST_RULE]).after


def test_user_correction_is_only_suggested():
    common_correction = ["No, always send a reply before you close a ticket. Thanks!"]
    rare_correction = ["Never close anything of mine on a Friday."]
    envelopes = ticket_runs.build_run_pairs(["close_ticket", common_correction], ["close_ticket"])
    split = split_by_task(ticket_runs.parse_attempts(envelopes))
    number = int(split.training[0].runs[0].id.partition("-")[0])
    report = search_envelopes(
        [*envelopes, ticket_runs.build_envelope(number, ["close_ticket", rare_correction], True, "-own")]
    )
    assert [(result.state, result.edit.new.family, result.edit.new.text) for result in report.tried] == [
        ("suggested", "close_ticket", "Always send a reply before you close a ticket."),
        ("dropped", "close_ticket", rare_correction[0]),
    ]
    assert not report.has_changes


@pytest.mark.parametrize(
    ("edit", "expected_error"),
    [
        (PlaybookEdit(READ_FIRST_RULE, tasks=2), ""),
        (PlaybookEdit(READ_FIRST_RULE, tasks=1), "rests on one task"),
        (PlaybookEdit(PlaybookRule(text="Close T-99123 first.")), "values"),
        (PlaybookEdit(PlaybookRule(text="Write to pat@example.com.")), "values"),
        (PlaybookEdit(PlaybookRule(text="Ask for the Blue Kettle.")), "values"),
        (PlaybookEdit(PlaybookRule(text="Pass {{id}}.")), "binding"),
        (PlaybookEdit(PlaybookRule(text="One.\nTwo.")), "one line"),
        (PlaybookEdit(PlaybookRule(text="Be brisk.", family="get_ticket")), "No training run"),
        (PlaybookEdit(old=READ_FIRST_RULE), "not in the playbook"),
    ],
)
def test_validator_reports_invalid_edits(edit, expected_error):
    training = split_by_task(
        ticket_runs.parse_attempts(
            ticket_runs.build_run_pairs(["get_ticket", ['It is the "blue kettle" one.'], "close_ticket"])
        )
    ).training
    error = EditValidator(training).find_error(edit, [])
    assert expected_error in error
    assert bool(error) == bool(expected_error)


def test_family_token_limit_includes_inherited_rules():
    validator = EditValidator(split_by_task(ticket_runs.parse_attempts(ticket_runs.build_run_pairs())).training)
    rules_at_limit = [PlaybookRule(text=letter * 280) for letter in "abcdefghijklmnopqrstuvwxy"]
    assert (
        validator.find_error(PlaybookEdit(READ_FIRST_RULE), rules_at_limit) == "The playbook would pass 2,000 tokens."
    )
    assert (
        validator.find_error(
            PlaybookEdit(READ_FIRST_RULE), [replace(rule, family="add_tag") for rule in rules_at_limit]
        )
        == ""
    )


def test_flagging_every_run_scores_zero_even_when_most_fail():
    cases = split_by_task(
        ticket_runs.parse_attempts(ticket_runs.build_run_pairs(["close_ticket"]) + ticket_runs.build_run_pairs()[1::2])
    ).training
    assert sum(ReplayScorer().compute_scores([READ_FIRST_RULE], cases)) == 0


@pytest.mark.parametrize(("gains", "expected"), [([], 1), ([1] * 6 + [0] * 9, 1 / 64), ([1, 1, -1], 1 / 2), ([-1], 1)])
def test_p_value_matches_exact_sign_test(gains, expected):
    assert compute_p_value(gains) == pytest.approx(expected, rel=0.15)
