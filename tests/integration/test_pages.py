"""New run and Compare policies, drawn against a real runner and without a browser."""

import re

import pytest
from streamlit.testing.v1 import AppTest
from support.processes import REPOSITORY

from rollboard.backend.integrations.importers.recipes import read_recipe
from rollboard.pages.launch import recipe


def draw(name):
    import streamlit as st

    from rollboard.pages.compare import page as compare
    from rollboard.pages.components.navigation import register_pages
    from rollboard.pages.components.widget_values import catch_up_on_edits
    from rollboard.pages.data.connection import track_draw
    from rollboard.pages.launch import page as launch

    shows = {"launch": launch.show, "compare": compare.show}
    pages = {
        each: st.Page(shows[name], url_path=each, default=each == name)
        for each in (*shows, "run", "import", "endpoint")
    }
    register_pages(pages)
    with track_draw():
        catch_up_on_edits()
        st.navigation(list(pages.values())).run()


@pytest.fixture
def open_page(standing, home, monkeypatch):
    monkeypatch.setenv("ROLLBOARD_HOME", str(home.path))
    monkeypatch.setenv("ROLLBOARD_URL", standing.url)

    def open_page(name, **query):
        page = AppTest.from_function(draw, args=(name,), default_timeout=120)
        page.query_params.update(query)
        assert not page.run().exception
        return page

    return open_page


def html_with(page, words):
    return [each.proto.body for each in page.get("html") if words in each.proto.body]


def test_a_recipes_settings_that_the_engine_fixes_are_named(open_page, monkeypatch):
    text = b"learning_rate: 1e-5\nbeta: 0.04\nuse_peft: false\nepsilon_high: 0.28"
    monkeypatch.setattr(recipe, "show", lambda: read_recipe(text, "recipe.yaml"))
    (notice,) = html_with(open_page("launch", task="bank", engine="unsloth"), "Unsloth does not take")
    assert "<div>tuning is lora, not full\ntrl.epsilon_high is for TRL only</div>" in notice


def test_a_clone_takes_the_engines_fixed_values_and_names_them(open_page, standing):
    run = standing.submit({"task": "bank", "evaluation": {"patience": 3}, "rollouts": {"max_turns": 1}})
    page = open_page("launch", clone=run.id, engine="unsloth")
    (notice,) = html_with(page, "Unsloth does not take")
    assert "evaluation.patience is null, not 3" in notice
    assert html_with(page, "Unsloth needs an environment")  # The settings, checked first, were accepted.
    assert not html_with(open_page("launch", clone=run.id), "does not take")


def test_typed_settings_that_an_engine_fixes_are_named_and_come_back_without_it(open_page):
    def patience():
        return [each for each in page.number_input if each.label == "Patience"]

    page = open_page("launch", task="bank")
    patience()[0].set_value(3).run()
    page.query_params["engine"] = "unsloth"
    (notice,) = html_with(page.run(), "Unsloth does not take all of your settings")
    assert "<div>evaluation.patience is null, not 3</div>" in notice and not patience()
    page.query_params["engine"] = "trl"
    assert not html_with(page.run(), "does not take") and patience()[0].value == 3


def test_an_edit_is_kept_even_if_the_next_click_cuts_its_callback_short(open_page):
    page = open_page("launch", task="bank")
    (patience,) = [each for each in page.number_input if each.label == "Patience"]
    page.session_state[patience.key] = 3  # As Streamlit then leaves it: set, with no callback due.
    page.query_params["engine"] = "unsloth"
    assert html_with(page.run(), "evaluation.patience is null, not 3")


def test_a_choice_reaches_the_link_even_if_its_callback_is_cut_short(open_page):
    page = open_page("launch", task="bank")
    page.session_state["linked-task"] = "maze"
    assert page.run().query_params["task"] in ("maze", ["maze"])
    page.query_params["task"] = "math"  # The link still rules a widget that was left alone.
    assert page.run().session_state["linked-task"] == "math"


def test_the_gpu_preset_is_warned_of_without_a_gpu(open_page):
    assert html_with(open_page("launch", task="bank", preset="gpu"), "has no GPU")
    assert not html_with(open_page("launch", task="bank"), "has no GPU")


def test_the_form_shows_the_grader_that_suits_a_sheet(open_page):
    page = open_page("launch", task="dataset")
    (source,) = [each for each in page.text_input if each.label == "Dataset"]
    source.set_value(str(REPOSITORY / "examples/dates.csv")).run()
    assert [each.value for each in page.selectbox if each.label == "Grader"] == ["exact"]
    assert [each.disabled for each in page.button if each.label.startswith("Start")] == [False]


def test_the_heat_map_shades_each_scenario_and_keeps_names_as_text(open_page, standing, tmp_path):
    rows = "base,1,<b>,-2\nbase,2,plain,0\ntrained,1,<b>,2\n"
    (table := tmp_path / "episodes.csv").write_text(f"policy,case,scenario,reward\n{rows}")
    (heat,) = html_with(open_page("compare", run=standing.import_runs(table)[0].id), "rb-heat")
    cells = re.findall(r'<td title="(.+)\n.+?, ([\d.]+)\)">(.+?)</td>', heat.replace("</td>", "</td>\n"))
    assert cells == [
        ("base on &lt;b&gt;", "0.06", "-2.00"),
        ("trained on &lt;b&gt;", "0.62", "2.00"),
        ("base on plain", "0.34", "0.00"),
    ]
    assert "<b>" not in heat and heat.endswith("<td></td></tr></table></div>")


def test_two_policies_cases_are_shown_within_a_run_and_across_runs(open_page, standing, tmp_path):
    def add_run(**rewards):
        rows = "".join(f"{name},{case},{reward}\n" for name, reward in rewards.items() for case in "xyz")
        (table := tmp_path / "episodes.csv").write_text(f"policy,case,reward\n{rows}")
        return standing.import_runs(table)[0].id

    runs = [add_run(base=0, trained=1), add_run(base=2, trained=4), add_run(base=8, trained=16)]
    for b, change in ((f"{runs[1]}:trained", 2), (f"{runs[2]}:trained", 14)):
        page = open_page("compare", run=runs, a=f"{runs[1]}:base", b=b)
        assert list(map(float, page.dataframe[-1].value["Change"])) == [change] * 3
