from curation.reports import provenance
from memory.consolidation.merge import RunProcedure
from memory.procedure import Action, Evidence, Origin, Procedure, Slot
from trajectories.run import Call, Run
from trodden.pages import flow


def build_chained_procedure(length):
    steps = [
        Action(id=f"s{index}", tool="open", args={"key": f"{{{{k{index}}}}}"}, evidence=[Evidence("run", index + 1)])
        for index in range(length)
    ]
    origins = [Origin("task"), *(Origin("step", f"s{index}", "next") for index in range(length - 1))]
    slots = [Slot(name=f"k{index}", origin=origin, source_values=[str(index)]) for index, origin in enumerate(origins)]
    return Procedure(request_text="Open 0", steps=steps, slots=slots)


def test_the_diagram_links_each_binding_from_source_to_step_and_is_truncated():
    diagram = flow.build_diagram(build_chained_procedure(3))
    assert [(node.name, [*node.ports]) for node in diagram.nodes] == [
        ("The task", ["k0"]),
        ("open", ["k0", "k1"]),
        ("open", ["k1", "k2"]),
        ("open", ["k2"]),
    ]
    long_diagram = flow.build_diagram(build_chained_procedure(500))
    assert (len(long_diagram.nodes), long_diagram.is_truncated, diagram.is_truncated) == (
        flow.MAX_STEPS + 1,
        True,
        False,
    )


def test_a_value_is_marked_at_its_field_deep_in_a_long_result():
    result = '{"count": 1, "İ": "' + "x " * 20_000 + '", "next": 1}'
    calls = [Call(tool="open", args={"key": 0}, result=result), Call(tool="open", args={"key": 1}, result="done")]
    _, first, _ = provenance.build_excerpts(
        Run(format="test", task="Open 0", steps=calls), RunProcedure("run", build_chained_procedure(2), [], [])
    )
    before, marked, after = first.text
    assert (before.text[-8:], marked, after.text) == ('"next": ', ("1", "k1"), "}")
    assert len(before.text) < 200


def test_bindings_whose_values_overlap_share_a_mark():
    slots = [
        Slot(name=name, origin=Origin("task"), source_values=[value])
        for name, value in (("a", "red pan"), ("b", "pan lid"))
    ]
    step = Action(id="s", tool="buy", args={"a": "{{a}}", "b": "{{b}}"}, evidence=[Evidence("run", 1)])
    run = Run(format="test", task="Buy a red pan lid.", steps=[Call(tool="buy", args={}, result="ok")])
    task, _ = provenance.build_excerpts(
        run, RunProcedure("run", Procedure(request_text="", steps=[step], slots=slots), [], [])
    )
    assert task.text == [("Buy a ", ""), ("red pan lid", "a b"), (".", "")]
