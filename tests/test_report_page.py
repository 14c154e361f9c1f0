"""report.html in a real browser."""

import json
import shlex
import shutil
from urllib.parse import unquote

import pytest
from comparisons import results, write_config
from reports import SYSTEMS, chromium, compare_logs, reference, report_page, settle, writes
from test_doa import make_talks

from simulagents.cli import main
from simulagents.evaluation.logs import read_log
from simulagents.report.traces import explained_steps

HOSTILE = "=1+1 <script>window.ran=1</script> $x_ &"


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    systems = {"Base": writes} | {name: {"toy": system} for name, system in SYSTEMS.items() if name != "Base"}
    return compare_logs(tmp_path_factory.mktemp("faulty"), systems, sets=("toy", "other"))


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traced")
    talks = make_talks(folder / "talks", seed=5, talks=2, sentences=2)
    systems = {"DOA": {"cutoff_frames": [0, 20]}, HOSTILE: {"policy": "local-agreement"}, "Top": {"policy": "offline"}}
    main([*write_config(folder, talks, systems), "--trace"])
    return folder


def choose(page, **values):
    for name, value in values.items():
        page.select_option(f"#{name}", value)
        settle(page)


def row(page, name):
    return page.locator("section:visible tbody tr", has=page.locator(f"a.pick:has-text('{name}')"))


def written(page, side):
    return " ".join(page.locator(f"#list .words-{side}").all_inner_texts())


def test_it_names_the_baseline_and_says_which_differences_are_real(browser, faulty):
    with report_page(browser, faulty) as page:
        verdict = page.locator(".verdict:visible").inner_text()
        assert "The baseline is Base" in verdict and "1 of 4 differ" in verdict and "2 of 5 runs are flagged" in verdict
        assert "worse" in row(page, "Worse").inner_text() and "†" in row(page, "Worse").inner_text()
        assert "may be chance" in row(page, "Alike").inner_text() and "†" not in row(page, "Alike").inner_text()
        assert all(mark in page.locator(".key:visible").inner_text() for mark in ("†", "⚠", "Bold", "95%"))
        page.click("nav >> text=other")
        settle(page)
        assert "Nothing was flagged" in page.locator(".verdict:visible").inner_text()
        page.click("nav >> text=Average")
        settle(page)
        assert row(page, "Base").count() == 1 and page.locator("#sentences").is_hidden()


def test_a_flag_leads_to_its_stall_or_its_loop(browser, faulty):
    with report_page(browser, faulty) as page:
        page.click("text=stalls: 1, first in talk1.wav from 20 to 42 s")
        settle(page)
        assert [page.input_value(f"#{name}") for name in ("a", "b", "talk")] == ["Stalls", "Base", "talk1.wav"]
        assert page.inner_text("#now") == "0:42.0"
        page.click("text=loops: 1")
        settle(page)
        assert page.input_value("#talk") == "talk0.wav" and "und so und so" in page.inner_text("#list")


def test_the_cursor_shows_what_each_of_two_runs_had_written(browser, faulty):
    with report_page(browser, faulty, "#a=Alike&b=Worse&talk=talk1.wav&sentence=3") as page:
        words = reference(1, 2)
        assert " ".join(words) in page.inner_text("#moment") and " ".join(words) in page.text_content("#axis")
        page.locator("#cursor").fill("12500")
        settle(page)
        assert page.locator("#moment .written").all_inner_texts() == [
            " ".join(words[:2]),
            f"{words[0]} xyzzy {words[2]}",
        ]
        # Both have a word at 12.5 s, and the cursor's line is there too.
        marks = [*page.locator("#axis [data-time='12500'] rect").all(), page.locator("#axis .now")]
        places = [mark.evaluate("mark => mark.getBoundingClientRect().x") for mark in marks]
        assert len(places) == 3 and max(places) - min(places) < 2
        page.click("#axis", position={"x": 9, "y": 30})
        settle(page)
        assert page.locator("#moment .written").all_inner_texts() == ["", ""]
        page.click("#later")
        settle(page)
        assert page.inner_text("#sentence-name") == "Sentence 4 of 12"


def test_the_address_keeps_the_selection_through_a_link_and_back(browser, faulty):
    def shows(page, name, talk):
        settle(page)
        words = " ".join(word for word, _ in SYSTEMS[name](talk))
        return (page.input_value("#a"), written(page, "a"), page.inner_text("#details h3")) == (name, words, name)

    with report_page(browser, faulty) as page:
        choose(page, a="Worse", talk="talk1.wav")
        page.click("nav >> text=other")
        assert shows(page, "Base", 0)
        page.go_back()
        assert shows(page, "Worse", 1)
        page.goto((faulty / "out" / "results.json").as_uri())
        page.go_back()
        assert shows(page, "Worse", 1)
        page.reload()
        assert shows(page, "Worse", 1)
    with report_page(browser, faulty, "#set=gone&a=gone&talk=gone&sentence=99&time=-1&step=a0") as page:
        assert shows(page, "Base", 0)


def test_it_links_to_the_tables_and_to_every_figure(browser, faulty):
    with report_page(browser, faulty) as page:
        links = page.locator("a[href]:not([href^='#'])").evaluate_all("all => all.map(a => a.getAttribute('href'))")
    files = [*(faulty / "out").glob("figures/*.pdf"), faulty / "out" / "results.tex", faulty / "out" / "results.tsv"]
    assert {faulty / "out" / unquote(link) for link in links} == set(files) and len(files) == 14


@pytest.mark.parametrize("width", [800, 400])
def test_in_a_narrow_window_the_names_stay_in_sight(browser, faulty, width):
    with report_page(browser, faulty, width=width) as page:
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        scrolled = page.locator("section:visible .scroll").evaluate("box => (box.scrollLeft = 999, box.scrollLeft)")
        assert (scrolled > 0) == (width < 800) and row(page, "Worse").locator("th").bounding_box()["x"] >= 0


def test_latency_is_in_ms_on_the_axis_and_in_the_table(browser, faulty):
    with report_page(browser, faulty) as page:
        assert "LongYAAL (ms)" in page.text_content("#chart svg") and "1000" in page.text_content("#chart svg")
        assert row(page, "Base").locator("td").nth(2).inner_text().startswith("1000")
        assert page.locator("#offline").is_hidden()


def test_a_point_gives_its_settings_and_a_command_that_repeats_it(browser, traced, monkeypatch):
    with report_page(browser, traced) as page:
        assert "offline run" in page.inner_text("#offline") and page.locator("#offline").is_visible()
        assert "Model: tiny-speech-llm" in page.inner_text(".verdict")
        page.click(".point[aria-label='DOA, cutoff_frames=20']")
        settle(page)
        assert "DOA, cutoff_frames=20" in page.locator("#chart svg > text").all_text_contents()
        settings = dict(zip(*(page.locator(f"#details {tag}").all_inner_texts() for tag in ("dt", "dd")), strict=True))
        assert settings.items() > {"model": "tiny-speech-llm", "cutoff_frames": "20", "chunk_ms": "1000"}.items()
        page.locator("#details button").first.click()
        repeat, on_own_audio = page.locator("#details pre").all_inner_texts()
        assert page.evaluate("getSelection().toString()").strip() == repeat and "--cutoff-frames=20" in on_own_audio
    monkeypatch.chdir(traced / "out")
    main(shlex.split(repeat)[1:])
    first, again = (read_log(traced / "out" / name) for name in (results(traced)[1]["folder"], "again"))
    assert [(talk.prediction, talk.delays) for talk in again] == [(talk.prediction, talk.delays) for talk in first]


def test_a_traced_step_shows_the_peaks_against_the_cutoff_and_why_a_word_waits(browser, traced, tmp_path):
    lines = (traced / "out" / results(traced)[1]["folder"] / "trace" / "1.jsonl").read_text().splitlines()
    steps = enumerate(map(json.loads, lines), 1)
    number, step = next(
        (number, step)
        for number, step in steps
        if step["written"]
        and any(token["peak_ms"] > step["cutoff_ms"] for token in step["proposed"][step["allowed"] :][:1])
    )
    address = f"#a=DOA,+cutoff_frames=20&talk=talk1.wav&time={step['window_ms'][1]:.0f}"
    with report_page(browser, traced, address) as page:
        assert f"step {number} of {len(lines)}" in page.inner_text(".trace-a h4")
        assert "".join(page.locator(".trace-a .out th").all_text_contents()) == step["written"]
        stopped = page.locator(".trace-a tr", has_text="into the cutoff")
        peak, cutoff = (stopped.locator(name).bounding_box()["x"] for name in (".peak", ".cutoff"))
        assert peak + 4 > cutoff > page.locator(".trace-a .out .peak").first.bounding_box()["x"]
        page.click(".trace-a >> text=Next step")
        settle(page)
        assert f"step {number + 1} of" in page.inner_text(".trace-a h4")
        choose(page, a=HOSTILE)
        assert page.locator(".trace-a .cutoff").count() == 0 < page.locator(".trace-a .peak").count()
    (tmp_path / "out").mkdir()
    shutil.copy(traced / "out" / "report.html", tmp_path / "out")  # as a co-author gets it
    with report_page(browser, tmp_path, address) as page:
        assert "not beside this page" in page.inner_text(".trace-a") and written(page, "a")


def test_the_cutoff_is_not_blamed_for_a_plug_in_that_ignores_it(tmp_path):
    def reason(*allowed):
        proposed = [{"text": " a", "peak_ms": peak, "due_ms": peak} for peak in (100, 900, 950)]
        step = {
            "window_ms": [0, 1000],
            "cutoff_ms": 600,
            "proposed": proposed,
            "written": "",
            "final": False,
            "rules": [],
        }
        (tmp_path / "0.jsonl").write_text("".join(json.dumps(step | {"allowed": count}) + "\n" for count in allowed))
        return explained_steps(tmp_path / "0.jsonl", {"policy": "mine.py:own"})[0]["tokens"][1][-1]

    assert "300 ms into the cutoff" in reason(1, 1) and reason(1, 2) == "The policy stops here."


def test_names_and_hypotheses_stay_text_and_a_log_that_stops_is_flagged(browser, traced, tmp_path):
    with report_page(browser, traced) as page:
        choose(page, a=HOSTILE, talk="talk1.wav")
        assert written(page, "a") == read_log(traced / "out" / results(traced)[2]["folder"])[1].prediction
        assert HOSTILE in page.inner_text("table.results") and page.evaluate("window.ran") is None
        assert str(traced) not in page.content()
    name, words = "=1+1<img src=x onerror=window.ran=1>.wav", ["</script><script>window.ran=1</script>", "=1+1"]
    shutil.copy(traced / "talks" / "audio" / "talk0.wav", tmp_path / name)
    (tmp_path / "source.txt").write_text(name)
    (tmp_path / "segments.yaml").write_text(json.dumps([{"wav": name, "offset": at, "duration": 2} for at in (0, 4)]))
    (tmp_path / "references.txt").write_text("eins zwei\ndrei vier\n")
    line = {"source": [name], "prediction": " ".join(words), "delays": [900, 1000], "source_length": 8000}
    (tmp_path / "a.log").write_text(json.dumps(line))
    main(write_config(tmp_path, tmp_path, {"A": {"logs": {"toy": "a.log"}}}))
    (only,) = results(tmp_path)
    assert "has no words after 1 s" in only["flags"] and not any(cell.startswith("=") for cell in only.values())
    with report_page(browser, tmp_path) as page:
        assert written(page, "a").split() == words
        assert f"{name} has no words after 1 s" in page.inner_text("table.results")
        assert page.inner_text("#talk option") == name and page.evaluate("window.ran") is None
