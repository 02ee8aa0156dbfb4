"""The docs' samples and the short examples run as written."""

import re

import pytest
from helpers import ROOT, commonroad_xml, python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
QUICK = {"README.md", "metrics.md", "maps.md", "plugging-in.md", "scenarios.md"}


def samples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.filterwarnings("error::UserWarning", "ignore::DeprecationWarning")  # pyparsing has one that is both
@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=() if page.name in QUICK else pytest.mark.slow) for page in PAGES if samples(page)],
    ids=lambda page: page.name,
)
def test_a_pages_samples_run_in_order(page, tmp_path, monkeypatch):
    (tmp_path / "data" / "commonroad").mkdir(parents=True)
    (tmp_path / "data" / "commonroad" / "a.xml").write_text(commonroad_xml(cars=2), "utf-8")
    monkeypatch.chdir(tmp_path)
    names = {}
    for sample in samples(page):
        if "stable_baselines3" in sample:
            pytest.importorskip("stable_baselines3")
        exec(compile(sample, page.name, "exec"), names)
    assert len(names) > 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace("`", "").replace(" ", "-") for heading in headings]


@pytest.mark.slow
def test_the_rollout_example_drives_and_draws(tmp_path):
    assert len(python(ROOT / "examples" / "rollout.py", cwd=tmp_path).splitlines()) == 5
    assert (tmp_path / "rollout.png").exists()
