"""The manual's examples, read from its pages. The tutorial runs as it stands.

Elsewhere a command that takes minutes or needs MNIST is only parsed, with its settings checked.
"""

import doctest
import glob
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest
from sklearn.datasets import load_wine

import bitkiln
from bitkiln.cli import app, main
from bitkiln.errors import InputError
from bitkiln.hls.toolchain import find_compiler

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
SLOW_VERBS = ("design", "search", "verify", "reproduce")


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", PAGES[page].read_text("utf-8"), re.M | re.S)


def commands(text):
    for line in text.splitlines():
        for part in line.split(" && "):
            if part.startswith("bitkiln "):
                yield shlex.split(part, comments=True)[1:]


def run(words, capsys):
    words = [found for word in words for found in ("*" in word and glob.glob(word)) or [word]]  # noqa: PTH207
    with pytest.raises(SystemExit) as stopped:
        main(words)
    output = capsys.readouterr()
    assert stopped.value.code == 0, output.err
    return output.out


def check_settings(text):
    if named := re.match(r"# (\S+\.toml)\n", text):
        Path(named[1]).write_text(text)
    bitkiln.load_experiment({"data": {"source": "digits"}} | tomllib.loads(text))


def needs_compiler():
    try:
        find_compiler()
    except InputError:
        pytest.skip("needs a C++ compiler")


def test_the_tutorial_runs_and_prints_what_it_shows(capsys):
    needs_compiler()
    printed = ""
    for language, text in blocks("tutorial.md"):
        if language == "python":
            exec(text, {})
        elif language == "toml":
            check_settings(text)
        elif language == "sh":
            printed = "".join(run(words, capsys) for words in commands(text))
        else:
            assert set(text.splitlines()) - {"…"} <= set(printed.splitlines())
    assert Path("trainer/mlp_trainer.v").is_file()
    assert Path("labels.csv").read_text().splitlines()[1].startswith("class_0,")


@pytest.fixture
def what_pages_assume():
    """The files and variables that examples use without making them."""
    import onnxruntime

    wine = load_wine(as_frame=True)
    wine.data.assign(cultivar=wine.target_names[wine.target]).to_csv("wine.csv", index=False)
    wine.data.to_csv("new.csv", index=False)
    shutil.copytree(ROOT / "docs/examples", ".", dirs_exist_ok=True)
    Path("mine.toml").write_text(bitkiln.examples()["digits-v2"])
    experiment = {"data": {"source": "wine.csv", "label": "cultivar"}, "model": {"hidden": [4]}}
    trained = bitkiln.train(experiment | {"numerics": {"default": "Q6.13"}}, out="runs/wine")
    x, y = wine.data.to_numpy(), wine.target.to_numpy()
    names = {"bitkiln": bitkiln, "onnxruntime": onnxruntime, "run": trained, "frame": wine.data}
    return names | {"x": x, "y": y, "rows": x}


@pytest.mark.parametrize("page", [name for name in PAGES if name != "tutorial.md" and blocks(name)])
def test_a_pages_examples_work(page, what_pages_assume, capsys):
    for language, text in blocks(page):
        if language == "toml":
            check_settings(text)
        elif language == "python" and text.startswith(">>>"):
            example = doctest.DocTestParser().get_doctest(text, {}, page, None, 0)
            assert not doctest.DocTestRunner().run(example).failed
        elif language == "python" and "dask_jobqueue" in text:  # needs SLURM
            compile(text, page, "exec")
        elif language == "python":
            if "verify(" in text:
                needs_compiler()
            exec(text, what_pages_assume)
        for words in commands(text):
            if words[0] not in SLOW_VERBS and not re.search(r"mnist|\*", " ".join(words)):
                run(words, capsys)
                continue
            given = app.parse_args(words, exit_on_error=False, print_error=False)[1].arguments
            if "experiment" in given and "*" not in given["experiment"]:
                bitkiln.load_experiment(given["experiment"], given.get("settings"))


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    text = re.sub(r"^```.*?^```", "", PAGES[page].read_text("utf-8"), flags=re.M | re.S)
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = PAGES[page].parent / name if name else PAGES[page]
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
