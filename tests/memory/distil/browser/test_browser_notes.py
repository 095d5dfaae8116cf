"""Browser notes keep the site's paths and options, and say what to look for."""

import pytest

from reuse.notes.preview import build_run_previews
from tests.support.runs.run_builders import build_call, build_page, build_run

FORM = ["[30] textbox 'Title'", "[31] button 'Save'"]


def render_run(task, *calls, page=()):
    run = build_run("site", task, *calls, observation=build_page("home", *page))
    return build_run_previews(run, 1)[0][0].text


def render_form_run(*final_lines, path="inventory/items", final_path="x/91"):
    return render_run(
        'Add an entry called "Copper Kettle"',
        build_call("click", build_page(path, *FORM), bid="2"),
        build_call("fill", build_page(path, *FORM), bid="30", value="Copper Kettle"),
        build_call("click", build_page(final_path, *final_lines), bid="31"),
    )


@pytest.mark.parametrize(
    ("path", "expected_remark"),
    [
        ("admin/inventory/items?view=7", ", which opens /admin/inventory/items"),
        ("rose/garden/settings", ", which opens /…/settings"),
        ("users/baker/inventory", ", which opens /users/…/inventory"),
        ("inventory/diapers", ""),
    ],
)
def test_link_gives_the_stable_part_of_its_path(path, expected_remark):
    assert f'the link "Inventory"{expected_remark}\n' in render_form_run(path=path)


@pytest.mark.parametrize(
    ("url", "expected_template"),
    [
        ("reports/inventory?period=2031-04", "{{site_url}}/reports/inventory?period={{period}}"),
        ("woods/banks/settings", "{{site_url}}/{{path}}/settings"),
        ("home?price=0-25&rose=1", "{{page_url}}?price={{price}}&{{other_parameters}}"),
        ("woods/banks", "{{url}}"),
    ],
)
def test_opened_url_keeps_its_route_and_query_keys(url, expected_template):
    text = render_run("Show me the figures", build_call("goto", build_page(url), url=f"http://office.example/{url}"))
    assert f'goto(url="{expected_template}")' in text or f"goto(url={expected_template})" in text


@pytest.mark.parametrize(
    ("options", "expected_source"),
    [
        (["Express", "Standard"], 'the option that fits the task, one of "Express", "Standard"'),
        (["Express", "Rose Baker"], 'the option that fits the task, such as "Express"'),
        (["rose baker", "mark hill"], "the option that fits the task"),
    ],
)
def test_only_options_of_the_environment_are_shown(options, expected_source):
    page = ["[40] combobox 'Method'", *(f"\t[4{index}] option '{text}'" for index, text in enumerate(options, 1))]
    call = build_call("select_option", build_page("home", *page), bid="40", options=options[0])
    assert f"- method: {expected_source}\n" in f"{render_run('Ship it soon', call, page=page)}\n"


def test_verification_names_the_input_that_a_new_page_shows():
    assert 'After step 3 a new page shows what you entered in "Title".' in render_form_run(
        "[5] heading 'Copper Kettle'"
    )


def test_note_has_no_line_that_is_true_of_every_task():
    text = render_form_run("StaticText 'Welcome'")
    assert "Verify" not in text
    assert "Applies when" not in text


@pytest.mark.parametrize(
    ("lines", "expected_text"),
    [
        (
            [
                "[50] table ''",
                *("\t[51] row ''", "\t\t[52] columnheader 'Product'", "\t\t[53] columnheader 'Quantity'"),
                *("\t[54] row ''", "\t\t[55] cell 'Kettle'", "\t\t[56] cell '417'"),
            ],
            'the answer is in the column "Quantity"',
        ),
        (["StaticText '417 records found'"], 'the answer is in the text "… records found"'),
        (["StaticText 'Total: 416.6. Rose: 12'"], 'the page shows a value for "Total".'),
    ],
)
def test_verification_says_where_the_answer_is(lines, expected_text):
    calls = [build_call("click", build_page("items", *lines), bid="2"), build_call("send_msg_to_user", "", text="417")]
    assert expected_text in render_run("How many are left?", *calls)
