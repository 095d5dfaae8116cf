"""The search loop: propose, validate, test and prune edits, then score the test split once."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice, zip_longest

from msgspec import Struct

from curation.playbooks import mining, pruner
from curation.playbooks.adoption import AdoptionTest
from curation.playbooks.edit_validation import EditValidator
from curation.playbooks.report import EditResult, LearningCurvePoint, PlaybookEdit, SearchReport, diff_rules
from curation.playbooks.scoring import PlaybookScorer, ReplayScorer, ScoreCache
from curation.playbooks.splitting import MIN_SPLIT_SIZES, TaskCase, TaskSplit
from reuse.notes.playbook_rules import PlaybookRule

EDITS_PER_ROUND = (8, 4, 2, 1)
_MAX_CORRECTIONS = 10

# Takes the training cases, the current report and the maximum number of edits.
type EditProposer = Callable[[Sequence[TaskCase], SearchReport, int], Sequence[PlaybookEdit]]


class SearchConfig(Struct, kw_only=True):
    scorer: PlaybookScorer = ReplayScorer()
    # The bank-wide rules, when the search is for a scope.
    inherited: Sequence[PlaybookRule] = ()
    # The rules that have an active verification check.
    enforced: Sequence[PlaybookRule] = ()
    proposed: Sequence[PlaybookEdit] = ()
    rejected: Sequence[PlaybookEdit] = ()
    proposer: EditProposer | None = None
    on_progress: Callable[[SearchReport], None] = lambda report: None


def run_search(split: TaskSplit, report: SearchReport, config: SearchConfig) -> SearchReport:
    """Updates and returns `report`. `report.before` is the playbook to improve."""
    report.replayed, report.after = config.scorer.is_replay, list(report.before)
    report.tasks, report.regression_cases = split.sizes, len(split.regression)
    if split.has_enough_tasks:
        _PlaybookSearch(split, report, config).run()
    else:
        actual, required = (
            "{:,} training, {:,} validation and {:,} test".format(*sizes) for sizes in (split.sizes, MIN_SPLIT_SIZES)
        )
        report.remarks.append(f"Too few tasks to certify anything: it takes {required} tasks, and there are {actual}.")
    report.stage, report.progress = "Finished", 1.0
    return report


class _PlaybookSearch:
    def __init__(self, split: TaskSplit, report: SearchReport, config: SearchConfig) -> None:
        self._split, self._report, self._config = split, report, config
        self._score_cache = ScoreCache(config.scorer, config.inherited)
        self._adoption_test, self._validator = AdoptionTest(self._score_cache, split), EditValidator(split.training)
        self._tried_keys = {edit.key for edit in config.rejected}

    def run(self) -> None:
        split, report = self._split, self._report
        self._report_progress("Scoring the playbook as it is", 0.1)
        self._append_curve_point()
        miner = mining.RuleMiner(split.training)
        for edit in self._config.proposed:
            if self._is_untried(edit):
                self._try_edit(edit, 0)
            else:
                self._record_result(EditResult(edit=edit, state="dropped", reason="It has been tried before."))
        for number, budget in enumerate(EDITS_PER_ROUND, 1):
            edits = list(islice(self._generate_edits(miner, budget), budget))
            for index, edit in enumerate(edits):
                fraction = (sum(EDITS_PER_ROUND[: number - 1]) + budget * index / len(edits)) / sum(EDITS_PER_ROUND)
                self._report_progress(
                    f"Round {number}: trying edit {index + 1} of {len(edits)}", 0.15 + 0.65 * fraction
                )
                self._try_edit(edit, number)
            if not edits:
                break
        for edit in islice(filter(self._is_untried, mining.propose_correction_edits(split.training)), _MAX_CORRECTIONS):
            self._try_edit(edit, 0)
        self._prune_rules()
        if diff_rules(report.before, report.after):
            self._report_progress("Reading the final test", 0.9)
            report.test = self._score_cache.compare_playbooks(report.before, report.after, split.test)

    def _generate_edits(self, miner: mining.RuleMiner, budget: int) -> Iterator[PlaybookEdit]:
        """Alternates between the edits of `miner` and of the configured proposer, without duplicates."""
        proposer = self._config.proposer
        proposed = proposer(self._split.training, self._report, budget) if proposer else ()
        mined = miner.propose_edits(self._report.after, self._config.inherited, self._is_untried)
        seen_keys = set()
        for edit in chain.from_iterable(zip_longest(mined, filter(self._is_untried, proposed))):
            if edit and edit.key not in seen_keys:
                seen_keys.add(edit.key)
                yield edit

    def _is_untried(self, edit: PlaybookEdit) -> bool:
        return edit.key not in self._tried_keys

    def _try_edit(self, edit: PlaybookEdit, round_number: int) -> None:
        rules, new_rule = self._report.after, edit.new
        self._tried_keys.add(edit.key)
        if reason := self._validator.find_error(edit, rules):
            result = EditResult(edit=edit, state="dropped", reason=reason, round=round_number)
        elif new_rule and new_rule.source == "correction":
            reason = f"Users said so in {edit.tasks} tasks."
            result = EditResult(edit=edit, state="suggested", reason=reason, round=round_number)
        elif new_rule and new_rule.kind == "advice" and self._report.replayed:
            reason = "Replay cannot score free text."
            result = EditResult(edit=edit, state="suggested", reason=reason, round=round_number)
        else:
            result = self._adoption_test.evaluate_edit(edit, rules, round_number)
        self._record_result(result)

    def _prune_rules(self) -> None:
        split, report = self._split, self._report
        self._report_progress("Pruning", 0.8)
        for rule in list(report.after):
            if result := pruner.evaluate_removal(rule, report.after, self._score_cache, split):
                self._record_result(result)
        cases = [*split.training, *split.validation]
        report.retired = [rule for rule in self._config.enforced if not pruner.predicts_failure(rule, cases)]

    def _record_result(self, result: EditResult) -> None:
        self._report.tried.append(result)
        if result.state in ("accepted", "pruned"):
            self._report.after = result.edit.apply_to(self._report.after)
        if result.training:
            self._append_curve_point()
        self._config.on_progress(self._report)

    def _append_curve_point(self) -> None:
        rules, curve = self._report.after, self._report.curve
        scores = (
            self._score_cache.get_mean_score(rules, cases) for cases in (self._split.training, self._split.validation)
        )
        curve.append(LearningCurvePoint(len(curve), *scores))

    def _report_progress(self, stage: str, progress: float) -> None:
        self._report.stage, self._report.progress = stage, progress
        self._config.on_progress(self._report)
