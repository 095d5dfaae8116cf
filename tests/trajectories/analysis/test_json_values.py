from trajectories.analysis.json_values import iter_leaf_strings, iter_leaves, map_leaves, map_strings

VALUE = {"a": [1, None, {"b": "x"}], "c": (False, 2.0), "d": ""}


def test_iter_leaves_is_depth_first_and_omits_none():
    assert list(iter_leaves(VALUE)) == [1, "x", False, 2.0, ""]
    assert list(iter_leaves("x")) == ["x"]


def test_iter_leaves_yields_accepted_keys_before_values():
    assert list(iter_leaves(VALUE, include_key=lambda key: key in "bc")) == ["c", 1, "b", "x", False, 2.0, ""]


def test_iter_leaves_skips_lists():
    assert list(iter_leaves({"a": ["x"], "b": {"c": "y"}}, skip_lists=True)) == ["y"]


def test_iter_leaves_has_no_recursion_limit():
    value = "x"
    for _ in range(5_000):
        value = [value]
    assert list(iter_leaves(value)) == ["x"]


def test_iter_leaf_strings_formats_whole_floats_as_integers():
    assert list(iter_leaf_strings([2.0, 2.5, True])) == ["2", "2.5", "True"]


def test_map_leaves_keeps_containers_and_maps_keys_on_request():
    assert map_leaves(VALUE, str) == {"a": ["1", "None", {"b": "x"}], "c": ("False", "2.0"), "d": ""}
    assert map_leaves({"a": [{"b": "c"}]}, str.upper, map_keys=True) == {"A": [{"B": "C"}]}


def test_an_override_receives_the_whole_value_at_any_depth():
    value = [{"ids": ["a", "b"], "name": "c", "count": 1}]
    assert map_strings(value, str.upper, overrides={"ids": len}) == [{"ids": 2, "name": "C", "count": 1}]
